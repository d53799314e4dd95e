"""The releases of hipBLASLt, by what each asks of a kernel. Their files are `tensile.hipblaslt`'s.

6.4 was read whole. 7 was read by file, between mid-2025 and November 2025, and `develop` at the
commits that its title names.
"""

from typing import Literal, NamedTuple

from gemmsmith.errors import unknown_name


class Release(NamedTuple):
    name: str
    title: str
    lacks: tuple[str, ...]
    """Targets."""
    activations: tuple[str, ...]
    """In the order of their numbers."""
    own_activations: tuple[str, ...]
    """Those of `hipblaslt_all`."""
    stream_words: Literal["last", "moving", "by_name"]
    """Where Stream-K's arguments are. `moving` ones precede the epilogue's, and their count
    changed between builds that nothing in a library tells apart."""
    tensile: int
    """Tensile's major version. 5 tells FNUZ from OCP, and wants a matrix shape spelt out."""
    has_mx: bool = False

    @property
    def packs_by_name(self) -> bool:
        """Its host packs a custom kernel's arguments as the kernel's own list names them."""
        return self.stream_words == "by_name"


_FIRST = ("none", "abs", "clipped_relu", "gelu", "leaky_relu", "relu", "sigmoid", "tanh", "dgelu")
_OWN_SINCE_7 = ("none", "gelu", "relu", "sigmoid", "dgelu", "silu", "clamp")
RELEASES = {
    each.name: each
    for each in (
        Release(
            "6.4",
            "hipBLASLt 0.12 of ROCm 6.4",
            ("gfx950", "gfx1250"),
            (*_FIRST, "scaled_gelu", "silu"),
            ("none", "gelu", "relu", "dgelu"),
            "last",
            4,
        ),
        Release(
            "7.0",
            "hipBLASLt 1.0 of ROCm 7.0, and its successors of 2025",
            ("gfx1250",),
            (*_FIRST, "scaled_gelu", "silu", "swish", "clamp"),
            _OWN_SINCE_7,
            "moving",
            5,
        ),
        Release(
            "develop",
            "hipBLASLt in development (rocm-libraries at 11b93353 and 2a889a30)",
            (),
            (*_FIRST, "drelu", "scaled_gelu", "silu", "swish", "clamp"),
            (*_OWN_SINCE_7, "drelu"),
            "by_name",
            5,
            has_mx=True,
        ),
    )
}
EARLIEST = RELEASES["6.4"]


def find_release(name: str) -> Release:
    if (key := name.strip().lower()) not in RELEASES:
        raise unknown_name("release of hipBLASLt", name, RELEASES)
    return RELEASES[key]
