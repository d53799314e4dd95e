import pytest

from gemmsmith.cli import main
from tests.support.hip import own_cache, stand_in

__all__ = ["own_cache", "stand_in"]


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs a command line in an empty folder, and gives its status and output."""
    monkeypatch.chdir(tmp_path)

    def command(line):
        with pytest.raises(SystemExit) as ended:
            main(line.split())
        return ended.value.code, "".join(capsys.readouterr())

    return command
