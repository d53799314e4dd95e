"""`opt` and `profile` on a library from hipcc."""

from gemmsmith import api, emu
from gemmsmith.artifacts.load import load_kernel
from tests.support import bundles

SOURCES = (
    "__global__ void one(int *p) { p[X] = 1; }",
    "__global__ void twice(int *p) { p[X] *= 2; }",
)


def test_a_kernel_is_taken_out_optimised_verified_and_timed(tmp_path):
    packed = [
        bundles.bundle({"gfx942": bundles.compiled(each, "gfx942"), "gfx906": b"unread"})
        for each in SOURCES
    ]
    library, output = bundles.host_object(tmp_path / "lib.so", *packed), tmp_path / "twice.co"
    data = emu.Argument(emu.Buffer.from_bytes(bytes(range(256))))
    launch = emu.Launch((1, 1, 1), (64, 1, 1), [data], kernel="twice")
    assert api.opt(library, arch="mi300x", optimise=True, verify=launch, output=output).verified
    assert list(load_kernel(output).kernels) == ["_Z5twicePi"]
    assert "_Z3onePi:" in api.opt(library, name="one", arch="gfx942").assembly
    assert api.profile(library, "mi300x", launch=launch).kernel == "_Z5twicePi"
