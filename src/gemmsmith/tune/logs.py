"""The lines that libraries log for a GEMM. Each may stand after a time stamp or a rank's prefix."""

import re
from collections import defaultdict
from collections.abc import Callable

from gemmsmith.errors import GemmsmithError
from gemmsmith.tune.groups import grouped_calls
from gemmsmith.tune.names import NO, Fields, field_name
from gemmsmith.tune.types import MX_SCALES

_FLAG = re.compile(r"(?<!\S)--?([a-z_]\w*)(?:(?:=|\s+(?!--?[a-z_]))([^\s,;\\]+))?")
_LOGGED = re.compile(r"\S+\s+--api_method\s+\w+\s+(?:--grouped_gemm\s+)?-m\s")
"""How hipBLASLt's logger begins a line. It names the compute type after all the other types."""
_COUNTED = re.compile(r"( +[1-9][0-9]{0,5}|[1-9][0-9]{6}) (?=\S*[-_]bench\s)")
"""What `uniq -c` puts before a line: a count, padded to seven places or fewer."""
_ENTRY = re.compile(r"[{,]\s*[\"']?(\w+)[\"']?\s*:([^,{}]*)")
_GROUPS = re.compile(r"\bgrouped_gemm\W+m\s*:")
"""hipBLASLt's profile lists the sizes of all groups in this key's value."""
_GROUP_SIZE = re.compile(r"\b([mnk])\s*:\s*([^\s,\"'}]*)")
_GEMM = re.compile(r"matmul|(?:(?:roc|hip)blas_)?([hsdcz]?)gemm(?:_strided)?(?:_batched)?(?:_ex)?")
_SIGNS_OF_A_PROFILE = r"rocblas_function\W|function\W{1,6}matmul|transa[\"']?:"
_TUNABLE = re.compile(
    r"(?P<op>[a-z]+)tunableop_(?P<types>[\w:<>]+)_[ntc]{2}\W+"
    r"(?P<layout>[ntc]{2})_(?P<m>\d+)_(?P<n>\d+)_(?P<k>\d+)(?:_b_(?P<batch>\d+))?"
    r"(?:_ld_\d+_\d+_\d+)?(?:_rw_(?P<rows>[01]))?(?:_bias_(?P<bias_type>\w+))?(?!\w)"
)
_TORCH_TYPE = re.compile(r"float[48]_[^_]+(?:_x2)?|[^_]+")
_TUNABLE_OPS = ("gemm", "gemmandbias", "gemmstridedbatched", "scaledgemm")


def logged_calls(line: str) -> list[Fields]:
    """Of a line in lower case. Other output has none, and writes that ran together several."""
    for start, read in _FORMATS:
        if marks := [each.start() for each in start.finditer(line)]:
            count = {"calls": found[1].strip()} if (found := _COUNTED.match(line)) else {}
            ends = [*marks[1:], None]
            parts = (line[a:b] for a, b in zip(marks, ends, strict=True))
            return [{**call, **count} for part in parts for call in read(part)]
    return []


def _bench(text: str) -> list[Fields]:
    """hipblaslt-bench and rocblas-bench."""
    given = defaultdict(list)
    for flag, value in _FLAG.findall(text.partition("#")[0]):
        if name := field_name(flag, is_flag=True):
            given[name].append(value.strip("\"'") or ("true" if name not in "mnk" else ""))
    fields = {name: values[-1] for name, values in given.items()}
    if _LOGGED.match(text) and fields.keys().isdisjoint(("compute", "precision")):
        raise GemmsmithError(
            "it ends before --compute_type, so it was cut short or wrapped. "
            "Have each process write its own log, with HIPBLASLT_LOG_FILE=NAME_%i.log."
        )
    if fields.get("grouped", NO[0]) not in NO and all(given[name] for name in "mnk"):
        return grouped_calls(_of_a_gemm(fields), given)
    if twice := [name for name in "mnk" if len(set(given[name])) > 1]:
        raise GemmsmithError(f"it gives -{twice[0]} twice. Keep one.")
    return [_of_a_gemm(fields)]


def _profile(text: str) -> list[Fields]:
    """One YAML flow map of hipBLASLt's or rocBLAS's profile."""
    body, closed, _ = text.partition("}")
    if not closed:
        raise GemmsmithError("it ends before its closing brace.")
    fields = _of_a_gemm(_entries(body))
    if not _GROUPS.search(body):
        return [fields]
    sizes = _GROUP_SIZE.findall(body)
    return grouped_calls(fields, {x: [size for name, size in sizes if name == x] for x in "mnk"})


def _entries(text: str) -> dict[str, str]:
    entries = ((field_name(key), value.strip(" \t\"'")) for key, value in _ENTRY.findall(text))
    return {name: value for name, value in entries if name and value}


def _of_a_gemm(fields: dict[str, str]) -> Fields:
    function = fields.get("function", "matmul")
    if not (match := _GEMM.fullmatch(function.removesuffix("_64"))):
        raise GemmsmithError(f"{function[:40]} is not a GEMM.")
    return ({"precision": match[1]} if match[1] else {}) | fields


def _tunable(text: str) -> list[Fields]:
    """PyTorch's TunableOp: a line of its untuned file or of its results."""
    match = _TUNABLE.match(text)
    if not match or match["op"] not in _TUNABLE_OPS:
        raise GemmsmithError("it is not of the form GemmTunableOp_Half_TN,tn_M_N_K.")
    names = ("layout", "m", "n", "k", "batch", "bias_type")
    fields = {name: match[name] for name in names if match[name]}
    types = _TORCH_TYPE.findall(match["types"])
    if len(types) != (3 if match["op"] == "scaledgemm" else 1):
        raise GemmsmithError(f"{match['types'][:60]} is not the types that this operation names.")
    fields |= zip(("type_a", "type_b", "type_d"), types * 3, strict=False)
    if match["op"] == "scaledgemm":
        fields["scale_ab"] = "vector" if match["rows"] == "1" else "scalar"
        if types[0].startswith("float4"):  # PyTorch scales these only by blocks.
            fields["scale_ab"] = MX_SCALES[0]
    fields["bias"] = str(
        int(match["op"] == "gemmandbias" or match["bias_type"] not in (None, "none"))
    )
    # Only the map that PYTORCH_TUNABLEOP_BLAS_LOG adds names these.
    more = _entries(text)
    fields |= {name: more[name] for name in ("activation", "beta") if name in more}
    if "xf32" in more.get("compute", ""):
        fields["math_mode"] = "1"
    return [fields]


_FORMATS: list[tuple[re.Pattern[str], Callable[[str], list[Fields]]]] = [
    (re.compile(r"(?<![a-z])[a-z]+tunableop_"), _tunable),
    (re.compile(r"(?:hipblaslt|rocblas|hipblas)[-_]bench(?:\.exe)?[\"']?\s+-"), _bench),
    (re.compile(rf"\{{(?=[^{{}}]*?\b(?:{_SIGNS_OF_A_PROFILE}))"), _profile),
]
"""How each begins, and its reader. A TunableOp line can hold a profile's map, so it is first."""
