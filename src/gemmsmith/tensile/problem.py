"""Tensile's `ProblemType`: what a kernel computes, with the defaults that Tensile fills in."""

# ruff: noqa: RUF009  (the calls in the dataclass make fields, not defaults)

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any

from gemmsmith.errors import GemmsmithError
from gemmsmith.spec.formats import find_format
from gemmsmith.tensile.datatypes import SINGLE, TYPES, DataType, read_type
from gemmsmith.tensile.document import Node
from gemmsmith.tensile.parameters import PARAMETERS, shapes_kernel
from gemmsmith.tensile.refusals import carrying_on

INDEX_LETTERS = "ijklmnopqrstuvwxyz"
_OPERATIONS = (
    *("GEMM", "TensorContraction"),
    *("ConvolutionForward", "ConvolutionBackwardData", "ConvolutionBackwardWeights"),
)
_LARGEST_BLOCK = 4096
_Rows = tuple[tuple[int, ...], ...]


def _key(name: str, read: Callable[[Node], Any], default: Any) -> Any:
    return field(default=default, metadata={"key": name, "read": read})


def _flag(name: str, default: bool = False) -> Any:
    return _key(name, Node.flag, default)


def _up_to(name: str, high: int, default: int = 0) -> Any:
    return _key(name, partial(Node.integer, low=0, high=high), default)


def _choice(name: str, *choices: str) -> Any:
    return _key(name, partial(Node.choice, names=choices), choices[0])


def _type(name: str) -> Any:
    return _key(name, read_type, SINGLE)


def _indices(name: str, *default: int) -> Any:
    return _key(name, partial(Node.integers, low=0, high=len(INDEX_LETTERS) - 1), default)


def _rows(name: str) -> Any:
    return _key(name, lambda node: tuple(row.integers() for row in node.items()), ())


def _scale_kind(node: Node) -> str:
    """It was a switch before it could be a vector."""
    if node.text().strip().lower() in ("true", "false", "0", "1"):
        return "Scalar" if node.flag() else ""
    return node.choice(("", "Scalar", "Vector"))


def _block(node: Node) -> int:
    """Along K. A list may give the rows first."""
    if node.is_list and len(node.items()) not in (1, 2):
        raise node.expected("a length along K, or [rows, length]")
    return (node.items()[-1] if node.is_list else node).integer(0, _LARGEST_BLOCK)


def _type_list(node: Node) -> tuple[DataType, ...]:
    return tuple(sorted(set(map(read_type, node.items()))))


@dataclass(frozen=True)
class ProblemType:
    """Build one with `read_problem`, which fills in what follows from the rest."""

    operation: str = _choice("OperationType", *_OPERATIONS)
    multiplied: DataType = _type("DataType")
    a: DataType = _type("DataTypeA")
    b: DataType = _type("DataTypeB")
    multiplied_a: DataType | None = _key("MacDataTypeA", read_type, None)
    """Only where it is not A's part of `multiplied`."""
    multiplied_b: DataType | None = _key("MacDataTypeB", read_type, None)
    dest: DataType = _type("DestDataType")
    compute: DataType = _type("ComputeDataType")
    e: DataType = _type("DataTypeE")
    amax_type: DataType = _type("DataTypeAmaxD")
    f32_as: DataType = _type("F32XdlMathOp")
    wide_sums: bool = _flag("HighPrecisionAccumulate")
    transpose_a: bool = _flag("TransposeA")
    transpose_b: bool = _flag("TransposeB", True)
    conjugate_a: bool = _flag("ComplexConjugateA")
    conjugate_b: bool = _flag("ComplexConjugateB")
    batched: bool = _flag("Batched")
    strided_batched: bool = _flag("StridedBatched", True)
    grouped: bool = _flag("GroupedGemm")
    sparse: int = _up_to("Sparse", 2)
    beta: bool = _flag("UseBeta", True)
    bias: int = _up_to("UseBias", 3)
    """Bit 0 is along M and bit 1 along N, as for `alpha_vector`."""
    bias_types: tuple[DataType, ...] = _key("BiasDataTypeList", _type_list, ())
    bias_source: str = _choice("BiasSrc", "D", "A", "B")
    alpha_vector: int = _up_to("UseScaleAlphaVec", 3)
    scale_ab: str = _key("UseScaleAB", _scale_kind, "")
    scale_cd: bool = _flag("UseScaleCD")
    activated: bool = _flag("Activation")
    activations: str = _choice("ActivationType", "none", "all", "hipblaslt_all")
    activation_compute: DataType = _type("ActivationComputeDataType")
    use_e: bool = _flag("UseE")
    gradient: bool = _flag("Gradient")
    amax: bool = _flag("OutputAmaxD")
    stochastic: bool = _flag("StochasticRounding")
    no_guard: bool = _flag("ActivationNoGuard")
    user_arguments: bool = _flag("SupportUserArgs", True)
    indices_a: tuple[int, ...] = _indices("IndexAssignmentsA", 0, 2)
    """Fastest first. D has the indices below `count_d`, in order, and the rest are summed."""
    indices_b: tuple[int, ...] = _indices("IndexAssignmentsB", 1, 2)
    count_d: int = _up_to("NumIndicesC", len(INDEX_LETTERS), 2)
    strides_ab: bool = _flag("UseInitialStridesAB")
    strides_cd: bool = _flag("UseInitialStridesCD")
    constant_strides_a: _Rows = _rows("SetConstStrideA")
    constant_strides_b: _Rows = _rows("SetConstStrideB")
    constant_strides_bias: _Rows = _rows("SetConstStrideBias")
    mirrored_a: tuple[int, ...] = _indices("MirrorDimsA")
    mirrored_b: tuple[int, ...] = _indices("MirrorDimsB")
    padded_a: _Rows = _rows("ZeroPadA")
    padded_b: _Rows = _rows("ZeroPadB")
    f16_as_bf16: bool = _flag("Fp16AltImpl")
    back_to_back: bool = _flag("B2BGemm")
    kinds: frozenset[str] = frozenset()
    """`FNUZ` or `OCP`, where an 8-bit type is not just spelt as the target's own kind."""
    clips: bool = _flag("Fp32toFp8SWClip", True)
    block_a: int = _key("MXBlockA", _block, 0)
    """How much of K shares a scale."""
    block_b: int = _key("MXBlockB", _block, 0)
    block_rows_a: int = _up_to("MXBlockFreeA", _LARGEST_BLOCK, 1)
    block_rows_b: int = _up_to("MXBlockFreeB", _LARGEST_BLOCK, 1)
    scale_type_a: DataType = _key("DataTypeMXSA", read_type, TYPES["E8"])
    scale_type_b: DataType = _key("DataTypeMXSB", read_type, TYPES["E8"])
    swizzled_a: bool = _flag("SwizzleTensorA")
    swizzled_b: bool = _flag("SwizzleTensorB")
    metadata_layout: int = _up_to("MetadataLayout", 1)
    gated: bool = _flag("UseGateResidual")
    gate_types: tuple[DataType, ...] = _key("GateResidualDataTypeList", _type_list, ())
    weight_groups: tuple[int, ...] = _key("ScaleBlockSizesA", Node.integers, ())
    all_to_all: bool = _flag("FusedGemmA2A")

    @property
    def index_count(self) -> int:
        return max(self.indices_a + self.indices_b) + 1

    def indices(self, axis: str) -> tuple[int, ...]:
        """Those that make up `m`, `n`, `k` or `batch`."""
        wanted = {"m": (1, 0, 1), "n": (0, 1, 1), "k": (1, 1, 0), "batch": (1, 1, 1)}[axis]
        return tuple(
            index
            for index in range(self.index_count)
            if (index in self.indices_a, index in self.indices_b, index < self.count_d) == wanted
        )

    @property
    def layout(self) -> str:
        a, b = (
            "RC" if each and self.is_complex else "NT"
            for each in (self.conjugate_a, self.conjugate_b)
        )
        return a[self.transpose_a] + b[self.transpose_b]

    @property
    def is_complex(self) -> bool:
        return not {TYPES["C"], TYPES["Z"]}.isdisjoint(self.types)

    @property
    def types(self) -> set[DataType]:
        """Of the matrices and of the arithmetic."""
        return {self.multiplied, self.a, self.b, self.dest, self.compute}

    def stored(self, side: str) -> str:
        """The name of the format that `a` or `b` has in memory."""
        return (self.a if side == "a" else self.b).format(side)

    def multiplied_as(self, side: str) -> DataType:
        own = self.multiplied_a if side == "a" else self.multiplied_b
        return (own or self.multiplied).of(side)

    def block(self, side: str) -> int:
        return self.block_a if side == "a" else self.block_b

    def input(self, side: str) -> str:
        """As `--type` has it. Tensile rounds an input that is wider than what it multiplies."""
        stored = self.stored(side)
        if find_format(stored).scaled:
            return stored
        if self.block(side):
            if stored not in ("fp8", "bf8"):
                raise GemmsmithError(f"{stored} has no MX scales. Use F8, B8, F6, B6 or F4")
            return f"mx{stored}"
        multiplied = self.multiplied_as(side).format()
        if find_format(multiplied).scaled and find_format(stored).bits == 8:
            return stored
        if not find_format(multiplied).holds(find_format(stored)):
            return f"{stored}_as_{multiplied}"
        return self.f32_as.format() if stored == multiplied == "f32" else stored

    @property
    def rounds_to_8_bits(self) -> bool:
        forms = (find_format(self.input(side)) for side in "ab")
        return any(form.multiplied.bits == 8 < form.bits for form in forms)

    @property
    def scales_before_rounding(self) -> bool:
        return self.scale_ab == "Scalar" and self.rounds_to_8_bits

    def as_gemm(self) -> "ProblemType":
        """With the indices that the transposes and `batched` stand for."""
        total, batch = (3, (2,)) if self.batched else (2, ())
        a = (total, 0) if self.transpose_a else (0, total)
        b = (1, total) if self.transpose_b else (total, 1)
        return replace(
            self, operation="GEMM", indices_a=a + batch, indices_b=b + batch, count_d=total
        )

    def transposed(self) -> "ProblemType":
        """Of a GEMM: the one that gives D's transpose from B's and A's, into the same memory."""
        axes = (0, 2, 1, 3)
        return replace(
            self,
            a=self.b.of("b"),
            b=self.a.of("a"),
            multiplied_a=self.multiplied_as("b"),
            multiplied_b=self.multiplied_as("a"),
            transpose_a=not self.transpose_b,
            transpose_b=not self.transpose_a,
            swizzled_a=self.swizzled_b,
            swizzled_b=self.swizzled_a,
            sparse=axes[self.sparse],
            bias=axes[self.bias],
            alpha_vector=axes[self.alpha_vector],
            strides_cd=True,
        ).as_gemm()

    @property
    def stem(self) -> str:
        """The indices and types, as Tensile's file names begin."""
        d, a, b = (
            "".join(INDEX_LETTERS[index] for index in indices)
            for indices in (range(self.count_d), self.indices_a, self.indices_b)
        )
        a, b = a + "C" * (self.layout[0] in "RC"), b + "C" * (self.layout[1] in "RC")
        is_alike = self.a == self.b == self.multiplied
        stored = "" if is_alike else f"{self.a}{self.b}_"
        return f"C{d}_A{a}_B{b}_{stored}{self.multiplied}{self.dest}{self.compute}"

    @property
    def name(self) -> str:
        """The stem, and Tensile's words for the features."""
        words = {
            "MX": self.f32_as != SINGLE,
            f"BiasSrc{self.bias_source}" if self.gradient else "Bias": self.bias,
            "Grad" if self.gradient else "Aux": self.use_e,
            "AmaxD": self.amax,
            "SPB" if self.sparse == 2 else "SPA": self.sparse,
            "GG" if self.grouped else "GB": self.grouped or not self.strided_batched,
            "A" if self.activations == "all" else "HA": self.activated,
            "SABV" if self.scale_ab == "Vector" else "SAB": self.scale_ab,
            "SCD": self.scale_cd,
            "SAV": self.alpha_vector,
            f"MXA{self.block_a}": self.block_a,
            f"MXB{self.block_b}": self.block_b,
            "STA": self.swizzled_a,
            "STB": self.swizzled_b,
            "Gate": self.gated,
        }
        return "_".join((self.stem, *(word for word, applies in words.items() if applies)))

    def as_map(self, *, ocp: bool = False) -> dict[str, Any]:
        """As a logic file has it. `ocp` is as for `DataType.numbered`."""
        values = {key: _plain(getattr(self, each.name), ocp) for key, each in _FIELDS.items()}
        usual = {key: _plain(_FIELDS[key].default, ocp) for key in _RARE_KEYS}
        return {key: value for key, value in values.items() if value != usual.get(key)}


_FIELDS = {each.metadata["key"]: each for each in fields(ProblemType) if each.metadata}
KEYS = tuple(_FIELDS)
_RARE_KEYS = KEYS[KEYS.index("ZeroPadA") :]
"""Only some releases have them, so they are written only where they are set."""

DERIVED_KEYS = (
    *("AssignedDerivedParameters", "BetaOnlyUseBias", "DataTypeMetadata", "Index0", "Index01A"),
    *("Index01B", "Index1", "IndexAssignmentsLD", "IndexAssignmentsMetadata", "IndexUnroll"),
    *("IndexUnrollA", "IndexUnrollB", "IndexUnrollM", "IndicesBatch", "IndicesFree"),
    *("IndicesSummation", "NumIndicesBatch", "NumIndicesFree", "NumIndicesLD"),
    *("NumIndicesSummation", "TLUA", "TLUB", "Tensor0", "Tensor1", "TileA", "TileB"),
    *("TotalIndices", "isMixMode", "IndexAssignmentsMXSA", "IndexAssignmentsMXSB"),
    *("IndexUnrollMXSA", "IndexUnrollMXSB", "TLUMXSA", "TLUMXSB", "TLUMetadata"),
)
"""Tensile writes these into logic files, and works them out afresh when it reads one."""

IDLE_KEYS = (
    *("AllowNoFreeDims", "ConvolutionConfig"),
    *("Fp16AltImplRound", "Fp8NoPackUpConversion", "MirrorDimsMetadata"),
    *("SilentHighPrecisionAccumulate", "TileAwareSelection", "MirrorDimsMXSA", "MirrorDimsMXSB"),
    *("SetConstStrideGate", "ScaleZeroPointA", "Int4EncodingA", "MXScaleFormat"),
    # Tensile's own tests have these, though it no longer reads them.
    *("ActivationFused", "ActivationGuard", "ActivationHPA", "BiasTypeList"),
)
"""They change nothing in a problem that gemmsmith can compute."""

_OLDER_SPARSE = "SparseA"
"""It meant `Sparse: 1`, before B could be sparse."""
_MISPLACED = [name for name in PARAMETERS if not shapes_kernel(name)]
"""Tensile's own tests put solution parameters here, where it does not read them."""
_KNOWN = dict.fromkeys((*KEYS, *DERIVED_KEYS, *IDLE_KEYS, _OLDER_SPARSE, *_MISPLACED))


def _plain(value: object, ocp: bool) -> object:
    if isinstance(value, tuple):
        return [_plain(item, ocp) for item in value]
    return value.numbered(ocp=ocp) if isinstance(value, DataType) else value


def read_problem(node: Node, *, numbers_kinds: bool = False) -> ProblemType:
    """With `numbers_kinds`, as from Tensile 5 on, the type numbers 11 to 14 are FNUZ."""
    entries = node.entries(_KNOWN, "problem type key")
    given: dict[str, Any] = {"multiplied": SINGLE}
    with carrying_on():
        node.need("DataType")
    kinds = set()
    for key in filter(entries.__contains__, _FIELDS):
        with carrying_on():
            value = given[_FIELDS[key].name] = _FIELDS[key].metadata["read"](entries[key])
            if isinstance(value, DataType) and value.is_8_bit_float:
                is_numbered = numbers_kinds and entries[key].text().strip().isdecimal()
                kinds.add(value.kind or ("FNUZ" if is_numbered else ""))
    for side in "AB":
        if (block := entries.get(f"MXBlock{side}")) and block.is_list and block.items()[1:]:
            given[f"block_rows_{side.lower()}"] = block.items()[0].integer(1, _LARGEST_BLOCK)
    if _OLDER_SPARSE in entries and entries[_OLDER_SPARSE].flag():
        given.setdefault("sparse", 1)
    problem = _completed(given | {"kinds": frozenset(kinds - {""})})
    for side, indices in (("A", problem.indices_a), ("B", problem.indices_b)):
        if not indices or len(set(indices)) < len(indices):
            raise entries[f"IndexAssignments{side}"].expected("indices, each of them once")
    used = [index for axis in ("m", "n", "k", "batch") for index in problem.indices(axis)]
    if stray := set(range(max(problem.index_count, problem.count_d))) - set(used):
        raise node.error(
            f"index {min(stray)} is in fewer than two tensors. Each index below NumIndicesC must "
            "be in A or B, and each other one in both."
        )
    return problem


def _completed(given: dict[str, Any]) -> ProblemType:
    """From some fields of `ProblemType`, by Tensile's rules for the others."""
    multiplied = given["multiplied"]
    dest = given.get("dest", multiplied)
    compute = given.get("compute", dest)
    if given.get("wide_sums") and compute == multiplied:
        compute = TYPES[{"H": "S", "B": "S", "I8": "I"}.get(compute.letters, compute.letters)]
    narrow = {TYPES[letters] for letters in ("I8", "F6", "B6", "F4")}
    usual_bias = sorted({multiplied, compute, dest} - narrow) if given.get("bias") else []
    for side in "ab":
        if given.get(f"multiplied_{side}", multiplied).of(side) == multiplied.of(side):
            given.pop(f"multiplied_{side}", None)
        if not given.get(f"block_{side}"):
            given.pop(f"scale_type_{side}", None)
    defaults = {
        **{side: given.get(f"multiplied_{side}", multiplied) for side in "ab"},
        **{"dest": dest, "e": dest},
        **{"amax_type": compute, "activation_compute": compute, "bias_types": tuple(usual_bias)},
        # Files from before ActivationType existed mean every activation by the switch alone.
        "activations": "all" if given.get("activated") else "none",
    }
    problem = ProblemType(**defaults | given | {"compute": compute})
    has_activation = problem.activations != "none"
    problem = replace(
        problem,
        activated=has_activation,
        use_e=has_activation and (problem.use_e or problem.gradient),
        bias_source=problem.bias_source if problem.gradient else "D",
    )
    if problem.operation == "GEMM":
        return problem.as_gemm()
    if problem.operation != "TensorContraction":
        return problem
    spelt = replace(
        problem,
        batched=problem.count_d == 3,
        transpose_a=problem.indices_a[:1] != (0,),
        transpose_b=problem.indices_b[:1] == (1,),
    )
    is_gemm = replace(spelt.as_gemm(), operation=problem.operation) == spelt
    return spelt.as_gemm() if is_gemm else problem
