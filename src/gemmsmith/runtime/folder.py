"""A kernel folder: `kernel.s`, `kernel.co` and `kernel.json`."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from gemmsmith.errors import GemmsmithError
from gemmsmith.files import read_text, write_files
from gemmsmith.runtime.record import KernelRecord, parse_record

LARGEST_RECORD = 1 << 20


@dataclass(frozen=True)
class GemmKernel:
    """What a kernel folder holds."""

    record: KernelRecord
    assembly: str
    code_object: bytes

    def save(self, folder: str | PathLike[str]) -> None:
        """Write all three files, or leave the folder as it was."""
        path = Path(folder)
        write_files(
            {
                path / "kernel.s": self.assembly.encode(),
                path / "kernel.co": self.code_object,
                path / "kernel.json": self.record.to_json().encode(),
            }
        )


def read_record(folder: Path) -> KernelRecord:
    path = folder / "kernel.json"
    if not path.is_file():
        raise GemmsmithError(
            f"{folder} is not a kernel folder: it has no kernel.json. "
            "Give a folder that `gemmsmith gemm` wrote."
        )
    return parse_record(read_text(path, LARGEST_RECORD), str(path))
