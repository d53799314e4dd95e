"""Each reproduction in findings.md is a finding, and its mend clears it."""

import re
from pathlib import Path

import pytest

from gemmsmith.emu.paths import prove
from tests.support.snippets import build

TEXT = Path(__file__).with_name("findings.md").read_text()
ROWS = re.findall(r"\| (gfx\w+) \| `(.*?)` \| `(.*?)` \|", TEXT)


def findings(arch, lines):
    code = build(arch, "\n".join(lines), bare=True)
    return prove(code, code.kernel()).findings


def test_every_row_is_read():
    table = TEXT.partition("## Waits and hazards")[2].partition("## ")[0]
    assert len(ROWS) == table.count("\n| ") - 1 > 0


@pytest.mark.parametrize(("arch", "body", "mend"), ROWS)
def test_reproduction(arch, body, mend):
    *before, last = body.split("; ")
    (finding,) = findings(arch, [*before, last])
    assert mend in finding.message
    assert findings(arch, [*before, mend, last]) == []
