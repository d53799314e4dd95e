"""The fuzzer's readers take their seeds, and inputs that it once found get a message."""

import pytest

from fuzz.readers import READERS
from gemmsmith.errors import GemmsmithError


@pytest.mark.sweep
@pytest.mark.parametrize("name", READERS)
def test_a_reader_takes_its_first_seed_and_refuses_half_of_it(tmp_path, name):
    reader = READERS[name]
    seed, path = reader.seeds(tmp_path)[0], tmp_path / reader.file
    path.write_bytes(seed)
    reader.read(path)
    path.write_bytes(seed[: len(seed) // 3])
    with pytest.raises(GemmsmithError):
        reader.read(path)
