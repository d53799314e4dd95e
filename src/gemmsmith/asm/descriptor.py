"""The kernel descriptor and metadata: what a program states, completed from its code."""

from typing import Any, NamedTuple

from gemmsmith.errors import GemmsmithError
from gemmsmith.ir.program import Program
from gemmsmith.ir.registers import VCC, File, Reg
from gemmsmith.isa.occupancy import wave_limits
from gemmsmith.isa.targets import Feature, Generation, Target

_USER_SGPRS = {
    "private_segment_buffer": 4,
    "dispatch_ptr": 2,
    "queue_ptr": 2,
    "kernarg_segment_ptr": 2,
    "dispatch_id": 2,
    "flat_scratch_init": 2,
    "private_segment_size": 1,
    "kernarg_preload_length": 1,
}


class RegisterCounts(NamedTuple):
    """One more than the highest register in use, in each file."""

    vgprs: int
    agprs: int
    sgprs: int

    def scalars(self, target: Target) -> int:
        """VCC, and on gfx9 also the XNACK mask and the scratch base, come out of the same file."""
        return self.sgprs + (6 if target.generation is Generation.GFX9 else 2)

    def allocated(self, target: Target) -> int:
        """The vector registers that a wave is given, accumulators included."""
        if self.agprs and Feature.UNIFIED_REGISTERS in target.features:
            return self.accum_offset + self.agprs
        return max(self.vgprs, self.agprs)

    def at_least(self, other: "RegisterCounts") -> "RegisterCounts":
        return RegisterCounts(*map(max, self, other))

    @property
    def accum_offset(self) -> int:
        return _round_up(max(self.vgprs, 1), 4)


def _round_up(count: int, step: int) -> int:
    return -(-count // step) * step


def preloaded(program: Program) -> RegisterCounts:
    """The registers that hold something when a wave starts."""
    descriptor = {"system_sgpr_workgroup_id_x": 1} | program.descriptor
    user = sum(descriptor.get(f"user_sgpr_{name}", 0) * size for name, size in _USER_SGPRS.items())
    system = sum(value for name, value in descriptor.items() if name.startswith("system_sgpr_"))
    system += descriptor.get("enable_private_segment", 0)
    packed = program.target.matrix not in (None, "cdna1")
    ids = 1 if packed else descriptor.get("system_vgpr_workitem_id", 0) + 1
    return RegisterCounts(ids, 0, descriptor.get("user_sgpr_count", user) + system)


def register_counts(program: Program) -> RegisterCounts:
    """What the allocated code needs, whatever its descriptor declares."""
    return used_counts(program).at_least(preloaded(program))


def used_counts(program: Program) -> RegisterCounts:
    """What the instructions name."""
    ends = dict.fromkeys(File, 0)
    scalar, special = File.SGPR, VCC.start
    code = list(program.instructions())
    code += [each.partner for each in code if each.partner]
    for instruction in code:
        for operand in instruction.operands:
            if type(operand) is Reg:
                file, end = operand.file, operand.start + operand.size
                if end > ends[file] and (file is not scalar or operand.start < special):
                    ends[file] = end
    return RegisterCounts(ends[File.VGPR], ends[File.AGPR], ends[File.SGPR])


def waves_per_simd(counts: RegisterCounts, target: Target) -> int:
    """How many waves the register files have room for."""
    limits = wave_limits(target, counts.allocated(target), counts.scalars(target))
    return int(min(limits.values()))


def count_directives(counts: RegisterCounts, target: Target) -> dict[str, int]:
    directives = {"next_free_vgpr": counts.allocated(target), "next_free_sgpr": counts.sgprs}
    if Feature.UNIFIED_REGISTERS in target.features:
        directives["accum_offset"] = counts.accum_offset
    return directives


def count_metadata(counts: RegisterCounts, target: Target) -> dict[str, int]:
    entries = {".sgpr_count": counts.scalars(target), ".vgpr_count": counts.allocated(target)}
    return entries | {".agpr_count": counts.agprs} if target.agprs else entries


def declared_counts(program: Program) -> RegisterCounts | None:
    """What a parsed descriptor allows the code, or None if it does not say in numbers."""
    descriptor, target = program.descriptor, program.target
    unified = Feature.UNIFIED_REGISTERS in target.features
    total, scalars = descriptor.get("next_free_vgpr"), descriptor.get("next_free_sgpr")
    vectors = descriptor.get("accum_offset") if unified else total
    if total is None or scalars is None or vectors is None:
        return None
    if unified:
        return RegisterCounts(min(vectors, total), max(total - vectors, 0), scalars)
    return RegisterCounts(total, total if target.agprs else 0, scalars)


def needed_counts(program: Program, declared: RegisterCounts) -> RegisterCounts:
    """The declared counts, raised as far as the code needs."""
    used = used_counts(program)
    if declared.agprs and not used.agprs and Feature.UNIFIED_REGISTERS in program.target.features:
        # With no accumulator named, vector registers may run on past the accumulators' offset.
        fits = used.vgprs <= declared.allocated(program.target)
        return (
            declared.at_least(used._replace(vgprs=0))
            if fits
            else used.at_least(declared._replace(agprs=0))
        )
    return declared.at_least(used)


def declare_counts(program: Program, counts: RegisterCounts) -> None:
    """Write the counts that differ from a parsed kernel's into its descriptor and metadata."""
    old, target = declared_counts(program), program.target
    for values, entries in (
        (program.descriptor, count_directives),
        (program.metadata, count_metadata),
    ):
        before = entries(old, target) if old else {}
        for key, value in entries(counts, target).items():
            if key in values and value != before.get(key):
                values[key] = value


def check_counts(counts: RegisterCounts, program: Program) -> None:
    target = program.target
    limits = RegisterCounts(target.vgprs, target.agprs, target.sgprs)
    for kind, need, limit in zip(("vector", "accumulator", "scalar"), counts, limits, strict=True):
        if need > limit:
            raise GemmsmithError(
                f"{program.name} needs {need} {kind} registers, and {target.name} has {limit}."
            )


def full_descriptor(program: Program, counts: RegisterCounts) -> dict[str, int]:
    """The program's directives, and every one whose default would not do."""
    target = program.target
    descriptor = {"group_segment_fixed_size": 0, "private_segment_fixed_size": 0}
    descriptor |= program.descriptor | count_directives(counts, target)
    if target.generation > Generation.GFX9:
        descriptor["wavefront_size32"] = int(target.wave_size == 32)
    for width in ("32", "16_64"):
        descriptor.setdefault(f"float_denorm_mode_{width}", 3)  # Keep denormals.
    return descriptor


def full_metadata(program: Program, counts: RegisterCounts) -> dict[str, Any]:
    """The kernel's entry under `amdhsa.kernels`."""
    descriptor, target = program.descriptor, program.target
    return {
        ".name": program.name,
        ".symbol": f"{program.name}.kd",
        ".kernarg_segment_size": descriptor.get("kernarg_size", 0),
        ".kernarg_segment_align": 8,
        ".group_segment_fixed_size": descriptor.get("group_segment_fixed_size", 0),
        ".private_segment_fixed_size": descriptor.get("private_segment_fixed_size", 0),
        ".wavefront_size": target.wave_size,
        ".max_flat_workgroup_size": 1024,
        **count_metadata(counts, target),
        **_stepping_mark(target),
        **program.metadata,
    }


def _stepping_mark(target: Target) -> dict[str, str]:
    """ROCm's key ties code to one stepping, so code for several has a key of our own."""
    if not (oldest := target.stepping.oldest):
        return {}
    key = f".{target.name}_revision" if target.stepping.suffix else "gemmsmith.oldest_stepping"
    return {key: oldest}
