"""From a TensileLite signature to its `HostRecord`, which is read without the generator."""

from gemmsmith.artifacts.host import HostRecord
from gemmsmith.gemm.abi.signature import VERSIONS, Signature


def host_record(
    signature: Signature,
    arch: str,
    compute_units: int,
    tile_area: int,
    workgroup_mapping: int | None = None,
) -> HostRecord:
    """`workgroup_mapping` is the `WorkGroupMapping`, for a kernel that takes it from the header."""
    numbers = tile_area if signature.stream_k else int(signature.amax)
    is_flat = not arch.startswith("gfx12") or signature.release.packs_by_name
    return HostRecord.model_validate(
        {
            "version": signature.version,
            "words": signature.header(workgroup_mapping),
            "flat_grid": (VERSIONS[signature.version].flat_grid and is_flat) or signature.exchanged,
            "stream_k": signature.stream_k,
            "workgroups": compute_units if signature.stream_k else 1,
            "slot_bytes": numbers * signature.scalars.bits // 8,
            "counters": bool(signature.stream_k or signature.amax or signature.reduces),
        }
    )
