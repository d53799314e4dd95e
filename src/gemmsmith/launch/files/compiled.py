"""What Triton's cache says of a kernel's launch, in `NAME.json` beside `NAME.hsaco`."""

import json
from pathlib import Path
from typing import NamedTuple

from gemmsmith.errors import GemmsmithError
from gemmsmith.files import read_text

_LARGEST_FILE = 1 << 20
_SCRATCH_SIZES = ("global_scratch_size", "profile_scratch_size")


class Compiled(NamedTuple):
    threads: int
    shared: int  # bytes of dynamic LDS
    unused_pointers: int  # that Triton appends to the arguments


def triton_metadata(file: Path, kernel: str, arch: str) -> Compiled | None:
    """None unless it is there and is this kernel's: a launch file may well have that name."""
    for path in (file.parent / f"{stem}.json" for stem in (file.stem, Path(kernel).name)):
        try:
            document = json.loads(read_text(path, _LARGEST_FILE)) if path.is_file() else None
        except (GemmsmithError, OSError, ValueError, RecursionError):
            continue
        match document:
            case {
                "name": name,
                "num_warps": int(waves),
                "shared": int(shared),
                "target": {"arch": str(its_arch), "warp_size": int(lanes)},
                **rest,
            } if name == kernel and its_arch.startswith(arch):
                is_unused = all(rest.get(key) == 0 for key in _SCRATCH_SIZES)
                return Compiled(waves * lanes, shared, len(_SCRATCH_SIZES) * is_unused)
    return None
