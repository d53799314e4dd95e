"""The command line: one small file for each command, over the functions of `gemmsmith.api`.

`commands` lists them, `common` holds what they share, and `faults` how they end. Each imports what
is slow inside its function, so that `--help` loads none of it.
"""

import atexit
import gc
import io
import os
import sys

from gemmsmith.cli.faults import reported
from gemmsmith.collector import collect_seldom


def main(arguments: list[str] | None = None) -> None:
    # The emulator multiplies small matrices, for which a pool of BLAS threads only costs time.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Looking for them reads the metadata of every installed package.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    # Python's last collection of cycles takes a tenth of a second, to free what ends anyway.
    atexit.register(gc.freeze)
    collect_seldom()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Users' names and paths are echoed, whatever the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    with reported():
        # Imported here, so that Ctrl-C during the imports is as quiet as later.
        from gemmsmith.cli.commands import app

        app(arguments, prog_name="gemmsmith")
