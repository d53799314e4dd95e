"""Further loads directly to LDS, from where the last one left M0."""

from gemmsmith.lang.buffers import InBuffer


def load_to_lds_after(source: InBuffer, region: str, width: int, distance: int) -> None:
    """Both addresses move on by `distance`: `source`, and the last `load_to_lds`'s destination."""
    k = source.k
    assert distance in k.dialect.buffer_offsets
    operands, modifiers = source.addressing(in_register=True)
    modifiers += (f"offset:{distance}", "lds")
    k.emit(f"buffer_load_b{8 * width}", *operands, modifiers=modifiers, regions=frozenset({region}))
