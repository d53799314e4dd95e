"""Rows of tiles that begin at different K."""

import numpy as np
import pytest

from gemmsmith.errors import GemmsmithError
from tests.support.gemms import findings_at, kernel, matmul, whole


@pytest.mark.parametrize(
    ("arch", "kind", "options"),
    [
        ("gfx950", "f16", {"lds_buffers": 3}),
        *(
            pytest.param(*case, marks=pytest.mark.sweep)
            for case in (
                ("gfx942", "f16", {"layout": "NT"}),
                ("gfx942", "f16", {"feed_a": "direct", "split_k": 2}),
                ("gfx950", "i8", {"feed_a": "shuffled", "waves": "1x2"}),
                ("gfx1100", "f16", {"stream_k": True, "workgroups": 3}),
            )
        ),
    ],
)
def test_every_block_is_taken_once_whatever_k_is(arch, kind, options):
    built = kernel(arch, kind, tile="16x32x64", stagger=4, **options)
    assert "blocks_to_wrap" in built.assembly
    for k in (40, 64, 192, 256, 449, 1216):
        a, b = whole(70, k) % 2, whole(k, 20) % 2
        assert np.array_equal(matmul(built, a, b).d, a @ b), k


@pytest.mark.sweep
def test_scales_keep_step_with_their_blocks():
    for order in ("packed", "rows"):
        options = {"tile": "32x16x128", "stagger": 4, "scale_order": order}
        built = kernel("gfx950", "fp8", block_scales=True, **options)
        assert findings_at(built, 130, 20, 1300, 1) == []


def test_the_planner_staggers_only_rows_that_crowd_a_channel():
    def is_staggered(k):
        return "stagger" in kernel("gfx950", "fp8", tile=None, size=(4096, 4096, k)).record.plan

    assert is_staggered(4096)
    assert not is_staggered(4096 + 256)


@pytest.mark.parametrize(("arch", "kind"), [("gfx1250", "bf16"), ("gfx942", "q8_0")])
def test_loads_that_keep_their_order_refuse_a_stagger(arch, kind):
    with pytest.raises(GemmsmithError, match="stagger is refused"):
        kernel(arch, kind, type_b="bf16", stagger=2)
