"""Where results are kept between runs, and what tells one build of gemmsmith from another."""

import hashlib
import os
from functools import cache
from pathlib import Path

import platformdirs

CACHE_VARIABLE = "GEMMSMITH_CACHE"
_PACKAGE = Path(__file__).parent.parent


def cache_folder() -> Path:
    return Path(os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_path("gemmsmith"))


@cache
def code_fingerprint() -> str:
    """A digest of the package's code and data. The version number misses an edited checkout."""
    digest = hashlib.sha256()
    for name in sorted(_files(_PACKAGE, "")):
        # A checkout on Windows has other line endings.
        content = (_PACKAGE / name).read_bytes().replace(b"\r\n", b"\n")
        digest.update(name.encode() + hashlib.sha256(content).digest())
    return digest.hexdigest()[:24]


def _files(folder: Path, prefix: str) -> list[str]:
    names = []
    for path in folder.iterdir():
        if not path.name.startswith((".", "__pycache__")):
            name = prefix + path.name
            names += _files(path, f"{name}/") if path.is_dir() else [name]
    return names
