"""Number formats by name, for kernels that load or store them."""

from collections.abc import Sequence

from gemmsmith.errors import GemmsmithError
from gemmsmith.ir.registers import File
from gemmsmith.isa.targets import Feature
from gemmsmith.lang import convert
from gemmsmith.lang.kinds import Kind
from gemmsmith.lang.values import Value
from gemmsmith.spec.formats import Format, find_format


def _format(name: str, like: Value) -> Format:
    return find_format(name, fnuz=Feature.FP8_FNUZ in like.k.target.features)


def unpack(packed: Value, type: str) -> list[Value]:
    """Every element of `packed`, as f32 if the type is narrower. Unused ones cost nothing."""
    form = _format(type, packed)
    count = 32 * packed.reg.size // form.bits
    return [convert.element(packed, form, index).now() for index in range(count)]


def pack(numbers: Sequence[Value], type: str) -> Value:
    """`numbers` rounded to the type and laid side by side, the first lowest."""
    if not numbers:
        raise GemmsmithError("there is nothing to pack. Give one value or more.")
    k, form = numbers[0].k, _format(type, numbers[0])
    packed = Value(k, k.new(File.VGPR, -(-len(numbers) * form.bits // 32)), Kind.BITS)
    convert.pack(numbers, form, packed)
    k.never_changes(packed.reg)
    return packed
