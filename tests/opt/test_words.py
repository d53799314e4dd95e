"""Instructions given as `.long` words."""

import struct

import pytest

from gemmsmith import api
from gemmsmith.asm.llvm import assemble
from gemmsmith.emu import load_code_object
from gemmsmith.errors import GemmsmithError

KERNEL = """\
.amdgcn_target "amdgcn-amd-amdhsa--gfx942"
.text
k:
{code}
.rodata
.p2align 6
.amdhsa_kernel k
.amdhsa_next_free_vgpr 8
.amdhsa_next_free_sgpr 24
.amdhsa_accum_offset 8
{directives}
.end_amdhsa_kernel
"""
CALLING_LOOP = """\
s_getpc_b64 s[4:5]
s_add_i32 s6, function, 4
s_add_u32 s4, s4, s6
s_addc_u32 s5, s5, 0
loop:
v_mov_b32 v7, 0x1234
s_swappc_b64 s[8:9], s[4:5]
s_sub_u32 s2, s2, 1
s_cbranch_scc0 loop
global_store_dword v0, v1, s[0:1]
s_endpgm
function:
v_add_u32 v1, 1, v1
s_setpc_b64 s[8:9]
"""


def kernel(code, directives=""):
    return KERNEL.format(code=code, directives=directives)


def machine_code(source):
    code = load_code_object(assemble(source, "gfx942"))
    return bytes(code.image[code.kernel().entry : code.code_ranges[-1].stop])


def optimised(source):
    return api.opt(source=source, passes=["dead-code"]).assembly


def test_words_are_optimised_as_their_text_is():
    text = kernel(CALLING_LOOP)
    words = struct.iter_unpack("<I", machine_code(text))
    encoded = kernel("".join(f".long {word:#x}\n// a comment\n" for (word,) in words))
    assert machine_code(optimised(encoded)) == machine_code(optimised(text)) != machine_code(text)
    assert ".long" in api.opt(source=encoded).assembly


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        (".long 0xffffffff", "cannot be spelled"),
        (".long 0xbe8000ff, 1", "cannot be spelled"),  # LLVM would make the 1 an inline constant.
        (".long 0xbf850001\ns_nop 0\ns_nop 0", "counts bytes"),
        (".long 0xbf850001\n.p2align 4\n.long 0xbf800000, 0xbf800000", "counts bytes"),
        (".long 0xbe801c00, 0x80008800, 0xbe801d00", "counts bytes"),  # s_getpc, plus 8, s_setpc
    ],
)
def test_words_that_could_change_meaning_are_refused(code, reason):
    with pytest.raises(GemmsmithError, match=reason):
        optimised(kernel(f"{code}\ns_endpgm"))


def test_a_table_stays_data():
    code = "s_getpc_b64 s[0:1]\ns_add_u32 s0, s0, table\ns_endpgm\ntable:\n.long 0x7e020280\n"
    assert "table:\n.long 0x7e020280\n" in optimised(kernel(code))


def test_the_unlabelled_second_entry_of_preloaded_arguments_stays():
    header = "s_load_dword s3, s[0:1], 0\ns_waitcnt 0\ns_branch main\n" + "s_nop 0\n" * 60
    code = f"{header}s_mov_b32 s3, s2\nmain:\nv_mov_b32 v7, 0\ns_store_dword s3, s[0:1]\ns_endpgm"
    preload = ".amdhsa_user_sgpr_kernarg_segment_ptr 1\n.amdhsa_user_sgpr_kernarg_preload_length 1"
    result = api.opt(source=kernel(code, preload), optimise=True).assembly
    assert f"{header}s_mov_b32 s3, s2\nmain:\n" in result
    assert "v_mov_b32" not in result
