"""What activations make of NaN, and kernels of a number that they lack."""

import numpy as np
import pytest

from gemmsmith.errors import GemmsmithError
from gemmsmith.launch.call import Call
from gemmsmith.launch.operands import Operands
from gemmsmith.spec.activations import SELECTABLE
from tests.support.gemms import code_of, kernel, matmul

NAN = np.nan
COLUMN, ONE = np.array([[NAN], [-2], [0.5], [9]]), np.ones((1, 1))


@pytest.mark.sweep
def test_every_activation_keeps_nan():
    built = kernel("gfx942", "f32", activation=",".join(SELECTABLE))
    for name in SELECTABLE:
        d = matmul(built, COLUMN, ONE, inputs={"activation": name}).d
        assert np.isnan(d).ravel().tolist() == [True, False, False, False], name


def test_tensiles_relu_makes_zero_of_nan():
    built = kernel("gfx942", "f32", activation="relu", abi="tensile")
    assert matmul(built, COLUMN, ONE).d.ravel().tolist() == [0, 0, 0.5, 9]


@pytest.mark.parametrize("function", [np.maximum, np.minimum, np.fmax, np.fmin])
def test_extremes_treat_nan_as_numpy_does(function):
    def epilogue(x, y: "m"):  # noqa: F821
        return function(x, y) + function(1, x)

    y = np.array([1, NAN, 3, 4])
    d = matmul(kernel("gfx1100", "f32", epilogue=epilogue), COLUMN, ONE, inputs={"y": y}).d
    assert np.array_equal(d, epilogue(COLUMN, y[:, None]), equal_nan=True)


def test_a_gradient_can_be_chosen_at_run_time():
    built, x = kernel("gfx942", "f32", activation="drelu,none"), np.full((4, 1), 3)
    assert matmul(built, x, ONE, inputs={"e": COLUMN}).d.ravel().tolist() == [3, 0, 3, 3]
    assert (matmul(built, x, ONE, inputs={"e": COLUMN, "activation": "none"}).d == 3).all()
    with pytest.raises(GemmsmithError, match="relu and a gradient cannot share"):
        kernel(activation="drelu,relu")


def launched_with(built, code):
    """Past the host's own check of the number."""
    call = Call(built.record, Operands(np.full((4, 1), -2), ONE))
    call.values["activation"] = code
    return call.run(code_of(built.code_object))[0], call.stored("d")[0]


@pytest.mark.parametrize(
    ("arch", "kind", "options", "lacking"),
    [
        ("gfx942", "bf16", {"activation": "gelu,relu"}, (1, 7, 35, -1)),
        ("gfx1100", "f16", {"activation": "none,abs"}, (2,)),
        ("gfx90a", "f64", {"activation": "none,relu"}, (3,)),
        ("gfx942", "f16", {"activation": "relu", "abi": "tensile"}, (10,)),
    ],
)
def test_a_number_that_the_kernel_lacks_gives_nan(arch, kind, options, lacking):
    built = kernel(arch, kind, **options)
    for code in lacking:
        assert np.isnan(launched_with(built, code)[1].astype(float)).all()
    assert (launched_with(built, 0)[1] == -2).all()


def test_with_whole_numbers_it_aborts_the_launch():
    built = kernel("gfx942", "i8", activation="none,relu")
    assert "s_trap" in str(launched_with(built, 3)[0][0])
    findings, d = launched_with(built, 5)
    assert (findings, d.any()) == ([], False)


@pytest.mark.parametrize("inputs", [{"bias": np.ones(4)}, {}])
def test_a_bias_of_a_type_that_the_kernel_lacks_aborts_the_launch(inputs):
    built = kernel("gfx942", "f16", bias="m", abi="tensile")
    call = Call(built.record, Operands(np.full((4, 1), -2), ONE, inputs=inputs))
    call.binding.numbers["bias_type"] = 9
    findings = call.run(code_of(built.code_object))[0]
    assert ["s_trap" in str(each) for each in findings] == [True] * len(inputs)
