"""Every scalar and memory opcode compiles, but for those that docs/emulator.md lists as refused."""

import contextlib
import re

import pytest

from gemmsmith.emu.decode import decoder_for
from gemmsmith.emu.program import Program
from gemmsmith.errors import GemmsmithError
from gemmsmith.isa.opcodes.table import table_for
from tests.support.snippets import FAMILIES, build
from tools.opcodes.seeds import seeds

ENCODINGS = re.compile("sop.|smem|ds|buffer|flat|global|scratch|tensor")
REFUSED = re.compile(
    "format|gws|gs_reg|ordered|src2|append|consume|wrap|condxchg|storexchg_2addr|bvh|_block|"
    "store_lds|s_scratch|discard|fork|cbranch_join|subvector|setvskip|setkill|s_rfe|endpgm_saved|"
    "alloc_vgpr|barrier_state|waveid|wait_event|tensor_save|tensor_stop|"
    "getreg|setreg|sendmsg|s_waitcnt"  # these depend on their operands
)


def sample(decoder, form):
    for seed in seeds(form.format, form.generation):
        word = seed | form.format.opcode.place(form.opcode)
        with contextlib.suppress(GemmsmithError):
            return decoder.decode(word.to_bytes(form.format.size, "little") + bytes(12))
    raise AssertionError(form)


@pytest.mark.parametrize("arch", [*FAMILIES, "gfx950", "gfx1010", "gfx1150"])
def test_only_the_listed_instructions_are_refused(arch):
    code = build(arch, "")
    wave_size = code.kernel().wave_size
    program, decoder = Program(code, wave_size), decoder_for(arch, wave_size)
    forms = [
        form for form in table_for(arch, wave_size) if ENCODINGS.fullmatch(form.format.encoding)
    ]
    refused = []
    for form in forms:
        try:
            program.compile(sample(decoder, form))
        except GemmsmithError:
            refused.append(form.name)
    assert len(forms) > 400
    assert [name for name in refused if not REFUSED.search(name)] == []
