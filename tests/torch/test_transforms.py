"""The operator gives what PyTorch's own give, on PyTorch's samples and under its transforms."""

from functools import partial

import pytest

import gemmsmith
from gemmsmith.errors import GemmsmithError
from gemmsmith.hip import calls


@pytest.fixture(scope="module", autouse=True)
def _imports():
    global torch, func, F, ours, close
    torch = pytest.importorskip("torch")
    ours = pytest.importorskip("gemmsmith.torch")
    func, F = torch.func, torch.nn.functional
    close = partial(torch.testing.assert_close, equal_nan=True, rtol=1e-4, atol=1e-4)
    torch.manual_seed(0)


def ones_like(xs):
    return tuple(torch.linspace(-1, 2, x.numel()).view(x.shape).to(x.dtype) for x in xs)


def loss(f):
    return lambda *xs: f(*xs).tanh().sum().real


def every(xs):
    return tuple(range(len(xs)))


def dual(f, xs):
    with (ad := torch.autograd.forward_ad).dual_level():
        return tuple(ad.unpack_dual(f(*map(ad.make_dual, xs, ones_like(xs)))))


def twice_backwards(f, xs):
    xs = [x.detach().requires_grad_() for x in xs]
    first = torch.autograd.grad(loss(f)(*xs), xs, create_graph=True)
    return first, torch.autograd.grad(sum(x.sum().real for x in first), xs)


def mapped(f, xs):
    """Over each input alone, and over all."""
    results = [func.vmap(f, -1)(*(torch.stack((x, 2 * x), -1) for x in xs))]
    for at, x in enumerate(xs):
        axes = tuple(0 if each == at else None for each in every(xs))
        results.append(func.vmap(f, axes)(*xs[:at], torch.stack((x, -x)), *xs[at + 1 :]))
    return results


def jvp_of(f):
    return lambda *xs: func.jvp(f, xs, ones_like(xs))[1]


def autocast(f, xs):
    with torch.autocast("cpu", torch.bfloat16):
        return torch.zeros_like(f(*xs))


TRANSFORMS = {
    "value": lambda f, xs: f(*xs),
    "dual": dual,
    "double backward": twice_backwards,
    "vmap": mapped,
    "grad": lambda f, xs: func.grad(loss(f), every(xs))(*xs),
    "jvp": lambda f, xs: jvp_of(f)(*xs),
    "jvp of jvp": lambda f, xs: jvp_of(jvp_of(loss(f)))(*xs),
    "jvp of grad": lambda f, xs: jvp_of(func.grad(loss(f), every(xs)))(*xs),
    "grad of jvp": lambda f, xs: func.grad(jvp_of(loss(f)), every(xs))(*xs),
    "vmap of grad": lambda f, xs: mapped(func.grad(loss(f), every(xs)), xs),
    "functionalize": lambda f, xs: func.functionalize(f)(*xs),
    "negated": lambda f, xs: f(*(torch._neg_view(x.conj()) for x in xs)),
    "meta": lambda f, xs: f(*(x.to("meta") for x in xs)).shape,
    "autocast": autocast,
}


def samples(name, dtype):
    pytest.importorskip("expecttest")
    from torch.testing._internal.common_methods_invocations import op_db

    (info,) = (each for each in op_db if each.name == name)
    mine = getattr(ours, name.rpartition(".")[2])
    found = [(each.input, *each.args) for each in info.sample_inputs("cpu", dtype)]
    assert len(found) >= 15
    return mine, info.op, found


OPERATORS = ["matmul", "nn.functional.linear"]


@pytest.mark.sweep
@pytest.mark.parametrize("name", OPERATORS)
def test_pytorchs_samples_on_the_kernels(name):
    mine, theirs, found = samples(name, torch.float32)
    for xs in found:
        close(mine(*xs), theirs(*xs))
        close(dual(mine, xs), dual(theirs, xs))


@pytest.mark.sweep
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("name", OPERATORS)
def test_pytorchs_samples_under_each_transform(on_numpy, name, dtype):
    mine, theirs, found = samples(name, getattr(torch, dtype))
    for xs in found if dtype == "float64" else found[1::4]:
        xs = tuple(x / 8 for x in xs)
        for title, transform in TRANSFORMS.items():
            where = f"{title} at {[x.shape for x in xs]}: "
            close(transform(mine, xs), transform(theirs, xs), msg=where.__add__)


@pytest.mark.parametrize("title", TRANSFORMS)
def test_a_layer_with_a_broadcast_bias_and_an_activation(on_numpy, title):
    xs = tuple(torch.randn(shape) for shape in ((3, 7), (4, 7), (3, 1)))
    mine, theirs = partial(ours.linear, activation="silu"), lambda *xs: F.silu(F.linear(*xs))
    close(TRANSFORMS[title](mine, xs), TRANSFORMS[title](theirs, xs))


def test_sparse_and_jagged_inputs_tracing_and_counting(on_numpy):
    from torch.utils.flop_counter import FlopCounterMode

    layer, x = ours.Linear(7, 4), torch.randn(3, 7)
    expected = F.linear(x, layer.weight, layer.bias)
    close(layer(x.to_sparse()), expected)
    close(layer(torch.nested.nested_tensor([x[:1], x[1:]], layout=torch.jagged)).values(), expected)
    close(torch.fx.symbolic_trace(layer)(x), expected)
    with FlopCounterMode(display=False) as counter:
        layer(x).sum().backward()
    assert counter.get_total_flops() == 2 * (2 * 3 * 7 * 4)


@pytest.mark.sweep
def test_transforms_compile(on_numpy):
    xs = tuple(torch.randn(shape) for shape in ((3, 7), (4, 7), (4,)))
    for transform in (lambda f: func.grad(loss(f)), lambda f: lambda *xs: func.jvp(f, xs, xs)):
        compiled = torch.compile(transform(ours.linear), backend="aot_eager", fullgraph=True)
        close(compiled(*xs), transform(F.linear)(*xs))


@pytest.mark.sweep
def test_biases_and_nan_on_the_kernels():
    x, w = torch.randn(3, 7), torch.randn(4, 7)
    for shape in ((), (1,), (1, 4), (3, 1), (3, 4)):
        close(ours.linear(x, w, bias := torch.randn(shape)), F.linear(x, w, bias))
    with pytest.raises(GemmsmithError, match=r"bias has shape \(3,\).* broadcasts to \(3, 4\)"):
        ours.linear(x, w, torch.ones(3))
    x[0, 0] = torch.nan
    close(ours.linear(x, w, activation="relu"), F.linear(x, w).relu())


def test_a_first_call_below_a_dispatch_mode_or_with_an_inference_tensor():
    from torch.utils.flop_counter import FlopCounterMode

    x, w = torch.randn(3, 7), torch.randn(4, 7)
    with torch.inference_mode():
        frozen = x.clone()
    for context, given in ((FlopCounterMode(display=False), x), (torch.no_grad(), frozen)):
        calls._known.plans.clear()
        with context:
            close(ours.linear(given, w), F.linear(x, w))
    calls._known.plans.clear()
    close(gemmsmith.matmul(frozen, w.T), F.linear(x, w))


@pytest.mark.sweep
def test_the_plain_call_reads_lazy_views_and_refuses_derivatives():
    z, b = torch.tensor([1 + 2j, 3 + 4j]), torch.ones(1, 1)
    for a in (z.imag[:, None], z.conj().imag[:, None], torch._efficientzerotensor(2, 1)):
        close(gemmsmith.matmul(a, b), a.clone() @ b)
    gemmsmith.matmul(b, b)
    for title in ("dual", "jvp", "grad", "vmap", "functionalize"):
        with pytest.raises(GemmsmithError, match=r"Use gemmsmith\.torch\.matmul"):
            TRANSFORMS[title](gemmsmith.matmul, (b, b.clone()))


@pytest.mark.parametrize("axes", [(0, None, None), (None, 0, None), (None, None, 0)])
@pytest.mark.parametrize("differentiated", [False, True])
def test_vmap_under_autocast_keeps_the_type_of_the_bias(on_numpy, axes, differentiated):
    shapes = zip(axes, ((3, 4), (5, 4), (5,)), strict=True)
    xs = [torch.randint(9, shape if axis is None else (2, *shape)) / 4 for axis, shape in shapes]
    results = []
    for linear in (ours.linear, torch.nn.functional.linear):

        def both(*xs, linear=linear):
            return (y := linear(*xs)).sum(), y

        with torch.autocast("cpu", torch.bfloat16):
            f = func.grad(both, (0, 1, 2), has_aux=True) if differentiated else linear
            results.append(func.vmap(f, axes)(*xs))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("title", TRANSFORMS)
def test_a_first_call_leaves_no_shortcut_past_a_transform(shortcuts, title):
    ours.linear(*(xs := tuple(torch.randn(shape) for shape in ((3, 7), (4, 7), (4,)))))
    close(TRANSFORMS[title](ours.linear, xs), TRANSFORMS[title](F.linear, xs))
    assert len(shortcuts) == 1 + (title == "value")
