"""Timing kernels on a GPU, after comparing their results with the emulator's."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

from gemmsmith import emu
from gemmsmith.api.stored import code_object_at, is_library
from gemmsmith.errors import GemmsmithError
from gemmsmith.gemm.request import as_text
from gemmsmith.gpu.comparing import Agreement, compare_gemm, compare_launch
from gemmsmith.gpu.device import Gpu, open_gpu
from gemmsmith.gpu.launching import Program, Resident
from gemmsmith.gpu.measurements import Measurement, table_at, write_times
from gemmsmith.gpu.timing import require_output, time_resident, time_size
from gemmsmith.isa.targets import find_target
from gemmsmith.runtime.calls.binding import blank_launches
from gemmsmith.runtime.folder import read_record
from gemmsmith.runtime.launches.file import read_launch
from gemmsmith.runtime.library import open_library
from gemmsmith.runtime.record import KernelRecord
from gemmsmith.spec.problem import Size, parse_size

_Path = str | PathLike[str]
_SizeLike = str | Sequence[int]

SIZES = (
    *("256x256x256", "1024x1024x1024", "2048x2048x2048", "4096x4096x4096", "8192x8192x8192"),
    *("4096x16x4096", "8192x128x8192", "16384x1024x4096"),
    *("4096x4096x256", "8192x8192x1024", "512x512x8192", "2048x2048x16384"),
)
"""Bound in turn by the launch, the multiplier, loads, stores and one workgroup's pace."""


@dataclass(frozen=True)
class BenchResult:
    gpu: str
    device: str
    """The known device that is nearest to it, for `calibrate`."""
    times: list[Measurement]
    """A kernel with a finding is not timed."""
    findings: list[emu.Finding]
    compared: int
    identical: int
    """Of the runs compared with the emulator's, those that agree in every bit."""


@dataclass(frozen=True)
class _Gemm:
    """A kernel that is timed at sizes."""

    path: Path
    code_object: bytes
    record: KernelRecord
    sizes: Sequence[Size]

    def __post_init__(self) -> None:
        for size in self.sizes:
            require_output(size)
            blank_launches(self.record, size)

    def compare(self, program: Program) -> Agreement:
        return compare_gemm(program, self.record, self.sizes)

    def measure(self, program: Program) -> Iterator[Measurement]:
        for size in self.sizes:
            timing = time_size(program, self.record, size)
            yield Measurement(self.path, size, None, timing.time_us, timing.spread)


@dataclass(frozen=True)
class _Launched:
    """Any kernel, which is timed at one launch."""

    path: Path
    code_object: bytes
    file: Path
    launch: emu.Launch
    work: Size | None

    def compare(self, program: Program) -> Agreement:
        return compare_launch(program, self.launch)

    def measure(self, program: Program) -> Iterator[Measurement]:
        timing = time_resident(Resident(program, [self.launch]))
        yield Measurement(self.path, self.work, self.file, timing.time_us, timing.spread)


def bench(
    kernels: _Path | Sequence[_Path],
    sizes: _SizeLike | Sequence[_SizeLike] = (),
    *,
    launch: _Path | None = None,
    output: _Path | None = None,
    append: bool = False,
    gpu: int = 0,
    arch: str | None = None,
    check: bool = True,
) -> BenchResult:
    """Time kernel folders and libraries at `sizes`, or any kernels at one `launch`.

    Without sizes, a library is timed at its own and a folder at `SIZES`. `output` is a CSV file
    that `calibrate` reads.
    """
    paths = [Path(kernels)] if isinstance(kernels, str | PathLike) else list(map(Path, kernels))
    is_one = isinstance(sizes, str) or any(isinstance(each, int) for each in sizes)
    known = [parse_size(as_text(size)) for size in ([sizes] if is_one else sizes)]
    if launch is not None and len(known) > 1:
        raise GemmsmithError("beside --launch, --size says how much work that does. Give one.")
    if append and output is None:
        raise GemmsmithError("--append adds rows to a file. Name it with -o.")
    device = open_gpu(gpu)
    # Whatever is wrong with the input shows before anything is timed.
    subjects: Sequence[_Gemm | _Launched]
    if launch is None:
        subjects = [each for path in paths for each in _gemms(path, known, arch, device)]
    else:
        file, work = Path(launch), next(iter(known), None)
        given = read_launch(file).launch
        subjects = [_Launched(path, _code(path, arch, device), file, given, work) for path in paths]
    if append and output is not None:
        table_at(Path(output), "size" if launch is None else "launch")
    times: list[Measurement] = []
    agreements = []
    for subject in subjects:
        program = Program(device, subject.code_object, str(subject.path))
        agreement = subject.compare(program) if check else Agreement([])
        agreements.append((subject.path, agreement))
        if not agreement.findings:
            times += subject.measure(program)
    findings = [
        replace(finding, message=f"{path}: {finding.message}")
        for path, agreement in agreements
        for finding in agreement.findings
    ]
    compared = sum(each.compared for _, each in agreements)
    identical = sum(each.identical for _, each in agreements)
    result = BenchResult(
        device.name or device.arch, device.device, times, findings, compared, identical
    )
    if output is not None and times:
        write_times(Path(output), times, result.gpu, append)
    return result


def _code(path: Path, arch: str | None, gpu: Gpu) -> bytes:
    if is_library(path):
        raise GemmsmithError(f"{path} is a library, and --launch is for one kernel. Leave it out.")
    code_object = code_object_at(path, arch)
    gpu.require_arch(emu.load_code_object(code_object, name=str(path)).arch, str(path))
    return code_object


def _gemms(path: Path, sizes: Sequence[Size], arch: str | None, gpu: Gpu) -> Iterable[_Gemm]:
    if is_library(path):
        return _of_library(path, sizes, arch, gpu)
    code_object = _code(path, arch, gpu)
    if not path.is_dir():
        raise GemmsmithError(
            f"{path} does not say how it is launched. Give --launch, or a kernel folder."
        )
    return [_Gemm(path, code_object, read_record(path), sizes or [*map(parse_size, SIZES)])]


def _of_library(path: Path, sizes: Sequence[Size], arch: str | None, gpu: Gpu) -> Iterator[_Gemm]:
    library = open_library(path)
    gpu.require_arch(library.index.arch, f"the library {path}")
    if arch:
        gpu.require_arch(find_target(arch).name, f"--arch {arch}")
    for problem in library.index.problems:
        wanted = sizes or [each.size for each in problem.sizes]
        for entry in problem.kernels:
            if its_own := [size for size in wanted if problem.pick(size) is entry]:
                kernel = library.load(entry)
                yield _Gemm(path / entry.folder, kernel.code_object, kernel.record, its_own)
