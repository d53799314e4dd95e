"""Triton programs as users write them, on CPU tensors."""

import inspect
import os
import subprocess
import sys

import pytest

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")

import triton.language as tl  # noqa: E402
from triton.experimental import gluon  # noqa: E402
from triton.experimental.gluon import language as gl  # noqa: E402
from triton.tools.tensor_descriptor import TensorDescriptor  # noqa: E402

from gemmsmith.errors import GemmsmithError, KernelFault  # noqa: E402
from gemmsmith.triton import emulate  # noqa: E402

OTHERS = [
    pytest.param(each, marks=pytest.mark.sweep)
    for each in ("gfx950", "gfx1100", "gfx1201", "gfx1250")
]


def place(kernel, text):
    """The `file:line` of a kernel's line that holds `text`."""
    lines, first = inspect.getsourcelines(kernel.fn)
    return f"test_emulate.py:{first + next(n for n, line in enumerate(lines) if text in line)}"


@triton.jit
def axpy(x, y, a, n, stride, BLOCK: tl.constexpr, MASKED: tl.constexpr = True):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < n if MASKED else at >= 0
    scaled = a * tl.load(x + at * stride, inside)
    tl.store(y + at, scaled + tl.load(y + at, inside), inside)


@pytest.mark.parametrize("device", ["mi300x", *OTHERS])
def test_views_of_one_tensor_change_in_place(device):
    whole = torch.arange(900.0)
    expected = whole.clone()
    expected[601:801] += 2.5 * whole[3:601:3]
    with emulate(device) as gpu:
        axpy[(2,)](whole[3:], whole[601:], 2.5, 200, 3, BLOCK=128)
    assert torch.equal(whole, expected)
    assert [(each.kernel, each.grid) for each in gpu.launches] == [("axpy", (2, 1, 1))]


def test_a_missing_mask_names_the_line_and_the_tensor():
    x, y = torch.ones(200), torch.ones(256)
    with emulate("mi300x"), pytest.raises(KernelFault) as caught:
        axpy[(2,)](x, y, 1.0, 200, 1, BLOCK=128, MASKED=False)
    assert [each.kind for each in caught.value.findings] == ["bounds"]
    assert place(axpy, "scaled =") in str(caught.value)
    assert "`x`, which has 800 bytes" in str(caught.value)


def test_a_stride_that_lands_in_another_argument_is_still_out_of_bounds():
    x, y = sorted((torch.ones(16), torch.ones(16)), key=torch.Tensor.data_ptr)
    with emulate("mi300x"), pytest.raises(KernelFault, match="`x`"):
        axpy[(1,)](x, y, 1.0, 2, (y.data_ptr() - x.data_ptr()) // 4, BLOCK=128)


@triton.jit
def add_to(total, value):
    tl.store(total, tl.load(total) + value)


@triton.jit
def summed(x, total, ATOMIC: tl.constexpr):
    part = tl.sum(tl.load(x + tl.program_id(0) * 64 + tl.arange(0, 64)))
    if ATOMIC:
        tl.atomic_add(total, part)
    else:
        add_to(total, part)


@pytest.mark.parametrize("device", ["mi300x", *OTHERS])
def test_an_atomic_adds_where_a_store_races(device):
    x, total = torch.arange(256.0), torch.zeros(1)
    with emulate(device):
        summed[(4,)](x, total, True)
        assert total == x.sum()
        with pytest.raises(KernelFault, match="global-race") as caught:
            summed[(4,)](x, total, False)
    assert f"{place(add_to, 'tl.store')} in {place(summed, 'add_to')}" in str(caught.value)


@triton.jit
def raised(x, out, at):
    tl.store(out, tl.load(x + 2))
    tl.debug_barrier()
    tl.atomic_add(x + at, 1.0)


@pytest.mark.parametrize("device", ["mi300x", *OTHERS])
def test_the_last_half_of_an_odd_tensor_may_be_reached_by_its_word(device):
    whole, out = torch.ones(4).half(), torch.zeros(1).half()
    x = torch.from_numpy(whole.numpy()[:3])
    with emulate(device):
        raised[(1,)](x, out, 2, num_warps=1)
        with pytest.raises(KernelFault, match="bounds"):
            raised[(1,)](x, out, 3, num_warps=1)
        summed[(2,)](torch.ones(128).half(), out, True)
    assert (out, whole.tolist()) == (130, [1, 1, 2, 1])


@triton.jit
def counted(counter, out, SHARED: tl.constexpr):
    count = tl.load(counter)
    tl.store(counter, count + 1)
    if SHARED:
        tl.store(out + tl.arange(0, 256), count)


@pytest.mark.parametrize("seed", [None, 3])
def test_other_waves_loads_race_with_a_store_only_if_they_are_used(seed):
    counter, out = torch.zeros(1, dtype=torch.int32), torch.zeros(256, dtype=torch.int32)
    with emulate("mi300x", seed=seed):
        counted[(1,)](counter, out, False)
        assert counter == 1
        with pytest.raises(KernelFault, match="global-race"):
            counted[(1,)](counter, out, True)
        assert counter == 2


@triton.jit
def all_store(out, step):
    tl.store(out, 7 + step * tl.program_id(0))


def test_workgroups_may_store_one_value_in_one_place_but_not_two():
    out = torch.zeros(1, dtype=torch.int32)
    with emulate("mi300x"):
        all_store[(100,)](out, 0)
        assert out == 7
        with pytest.raises(KernelFault, match="global-race"):
            all_store[(100,)](out, 2)


@triton.jit
def gathered(table, out):
    row = tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.float32))
    tl.store(out + tl.program_id(0) * 16 + tl.arange(0, 16), tl.load(row + tl.arange(0, 16)))


def test_pointers_kept_in_a_tensor():
    rows, out = [torch.rand(20)[4:], torch.rand(16), torch.rand(15)], torch.zeros(3, 16)
    table = torch.tensor([each.data_ptr() for each in rows])
    with emulate("mi300x"):
        gathered[(2,)](table, out)
        assert torch.equal(out[:2], torch.stack(rows[:2]))
        with pytest.raises(KernelFault, match=r"bounds.*shape \(15,\)"):
            gathered[(3,)](table, out)


@triton.jit(debug=True)
def talkative(x):
    values = tl.load(x + tl.arange(0, 64))
    tl.device_print("value", values)
    tl.device_assert(values < 100, "too large")


@pytest.mark.parametrize("device", ["mi300x", *OTHERS])
def test_print_and_assert(device, capsys):
    x = torch.arange(64.0) - 1.5
    with emulate(device):
        talkative[(1,)](x, num_warps=1)
        lines = capsys.readouterr().out.splitlines()
        assert sorted(lines) == [f"pid (0, 0, 0) idx ({n:2}) value: {n - 1.5:f}" for n in range(64)]
        x[9] = 100
        with pytest.raises(KernelFault, match="too large") as caught:
            talkative[(1,)](x, num_warps=1)
    assert place(talkative, "device_assert") in str(caught.value)


@triton.jit
def product(a, b, out, K):
    row, total = tl.program_id(0) * 32, tl.zeros((32, 32), tl.float32)
    for k in range(0, K, 32):
        total = tl.dot(a.load([row, k]), b.load([k, 0]), total)
    out.store([row, 0], total)


@pytest.mark.parametrize("device", ["mi300x", *OTHERS])
def test_tensor_descriptors(device):
    a, b = (torch.randint(-3, 4, shape).half() for shape in ((50, 72), (72, 24)))
    out = torch.zeros(50, 24)
    with emulate(device):
        product[(2,)](*(TensorDescriptor.from_tensor(each, [32, 32]) for each in (a, b, out)), 72)
    assert torch.equal(out, a.float() @ b.float())


@gluon.jit
def doubled(pair):
    at = gl.arange(0, 256, layout=gl.BlockedLayout([1], [64], [4], [0]))
    gl.store(pair[1] + at, gl.load(pair[0] + at) * pair[2])


def test_gluon_with_a_tuple():
    x, y = torch.arange(256), torch.zeros(256, dtype=torch.int64)
    with emulate("mi355x"):
        doubled[(1,)]((x, y, -(1 << 40)))
    assert torch.equal(y, x * -(1 << 40))


def test_autotune_ranks_by_the_model_and_its_choice_ends_with_the_context(tmp_path):
    configs = [triton.Config({"BLOCK": block}) for block in (2, 1024)]
    tuned = triton.autotune(configs, ["n"], cache_results=True)(axpy)
    x, y = torch.ones(1 << 16), torch.zeros(1 << 16)

    def call():
        tuned[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x, y, 3.0, len(x), 1)

    with emulate("mi300x", estimate=True) as gpu:
        call()
        assert triton.testing.do_bench(call) == gpu.launches[0].time_us / 1000 > 0
    assert tuned.best_config is configs[1]
    assert (y == 3).all(), "only the chosen one ran, once"
    assert not tuned.cache and "do_bench" not in vars(tuned)
    assert triton.runtime.driver._active is None


def test_each_device_compiles_for_itself():
    x, targets = torch.ones(128), []
    for device in ("mi300x", "rx7900xtx"):
        with emulate(device):
            targets.append(axpy[(1,)](x, x, 1.0, 128, 1, BLOCK=128).metadata.target.arch)
    assert targets == ["gfx942", "gfx1100"] and (x == 4).all()


def test_tritons_test_helpers_see_an_amd_gpu():
    from triton._internal_testing import is_hip, is_hip_cdna4

    with emulate("mi355x"):
        assert is_hip_cdna4()
    assert not is_hip() or torch.cuda.is_available()


def test_refusals():
    with pytest.raises(GemmsmithError, match="Did you mean mi300x"), emulate("mi300z"):
        pass
    with emulate("mi300x"), pytest.raises(GemmsmithError, match="`x` is on meta"):
        axpy[(1,)](torch.ones(128, device="meta"), torch.ones(128), 1.0, 128, 1, BLOCK=128)


@pytest.mark.sweep
def test_the_pytest_option(tmp_path):
    (tmp_path / "test_theirs.py").write_text(
        "import torch, triton, triton.language as tl\n"
        "assert triton.runtime.driver.active.get_current_target().arch == 'gfx950'\n"
        "@triton.jit\n"
        "def fill(x):\n"
        "    tl.store(x + tl.arange(0, 8), 1.0)\n"
        "def test_fits():\n"
        "    fill[(1,)](x := torch.zeros(8))\n"
        "    assert x.all()\n"
        "def test_overruns():\n"
        "    fill[(1,)](torch.zeros(7))\n"
    )
    command = [sys.executable, "-m", "pytest", "--gemmsmith=mi355x"]
    environment = {name: x for name, x in os.environ.items() if not name.startswith("PYTEST")}
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, env=environment)
    assert "1 failed, 1 passed" in done.stdout and "from test_theirs.py:5" in done.stdout
