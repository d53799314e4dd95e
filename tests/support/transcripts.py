"""Follows a page of the manual as a reader would: saves its files and types its commands.

A fenced block with `title="NAME"` is saved as NAME. In a `console` block, a line that starts with
`$ ` is a command. It must exit with 0, unless it ends in `# exits N`. The lines under it must be
whole lines of its output, in that order; `...` stands for any text. Other blocks are only read.
"""

import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
_FENCE = re.compile(r'^```(\w*)(?: title="([^"]+)")?\n(.*?)^```$', re.DOTALL | re.MULTILINE)
_COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n", re.MULTILINE)
_WRAPPED_FINDING = re.compile(r"^\S+:\d+: [\w-]+: .*(\n    .*)+", re.MULTILINE)
"""A terminal shows it on several lines, and a pipe gets one."""


@dataclass
class Command:
    text: str
    shown: list[str]

    @property
    def status(self):
        stated = re.search(r"# exits (\d+)$", self.text)
        return int(stated[1]) if stated else 0


def commands_in(block):
    _, *parts = _COMMAND.split(block)
    return [
        Command(text, _WRAPPED_FINDING.sub(lambda it: " ".join(it[0].split()), shown).splitlines())
        for text, shown in zip(parts[::2], parts[1::2], strict=True)
    ]


def first_missing(shown, output):
    """Runs of spaces count as one, since columns are as wide as their contents."""
    printed = iter(" ".join(line.split()) for line in output.splitlines())
    for line in shown:
        pieces = [re.escape(piece.strip()) for piece in " ".join(line.split()).split("...")]
        if any(pieces) and not any(re.fullmatch(".*".join(pieces), each) for each in printed):
            return line
    return None


def follow(page, folder, **variables):
    """Returns how many commands ran."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "COLUMNS": "100", **variables}
    count = 0
    for language, name, body in _FENCE.findall(page.read_text(encoding="utf-8")):
        if name:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(body, encoding="utf-8")
        for command in commands_in(body) if language == "console" else []:
            done = subprocess.run(
                ["bash", "-o", "pipefail", "-ec", command.text],
                cwd=folder,
                env=environment,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
            )
            transcript = f"{page.name}:\n$ {command.text}\n{done.stdout}"
            assert done.returncode == command.status, transcript
            assert first_missing(command.shown, done.stdout) is None, transcript
            count += 1
    return count
