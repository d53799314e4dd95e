"""Timing kernels on a GPU, after comparing their results with the emulator's."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

from gemmsmith import emu
from gemmsmith.api.stored import code_object_at, is_library
from gemmsmith.artifacts.folder import read_record
from gemmsmith.artifacts.library import Library, open_library
from gemmsmith.artifacts.record import KernelRecord
from gemmsmith.devices import target_of
from gemmsmith.errors import GemmsmithError
from gemmsmith.files import guarding_inputs
from gemmsmith.gemm.request import as_text
from gemmsmith.hip.comparing import Agreement, compare_gemm, compare_launch
from gemmsmith.hip.device import Gpu, open_gpu
from gemmsmith.hip.launching import Program, Resident
from gemmsmith.hip.measurements import Measurement, require_room, write_times
from gemmsmith.hip.timing import require_output, time_resident, time_size
from gemmsmith.launch.binding import blank_launches
from gemmsmith.launch.files.file import read_launch
from gemmsmith.spec.problem import Size, parse_size

_Path = str | PathLike[str]
_SizeLike = str | Sequence[int]

SIZES = (
    *("256x256x256", "1024x1024x1024", "2048x2048x2048", "4096x4096x4096", "8192x8192x8192"),
    *("4096x16x4096", "8192x128x8192", "16384x1024x4096"),
    *("4096x4096x256", "8192x8192x1024", "512x512x8192", "2048x2048x16384"),
)
"""Bound in turn by the launch, the matrix unit, loads, stores and one workgroup's pace."""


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
    skipped: Sequence[str] = ()
    """What a library holds and was not timed, with the reason."""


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

    def measure(self, program: Program, warm: bool) -> Iterator[Measurement]:
        for size in self.sizes:
            timing = time_size(program, self.record, size, warm)
            figures = (timing.time_us, timing.spread, warm, self.record.batching)
            is_complex = bool(self.record.problem.out.part)
            yield Measurement(self.path, size, None, *figures, is_complex=is_complex)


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

    def measure(self, program: Program, warm: bool) -> Iterator[Measurement]:
        timing = time_resident(Resident(program, [self.launch]), warm)
        yield Measurement(self.path, self.work, self.file, timing.time_us, timing.spread, warm)


@guarding_inputs()
def bench(
    kernels: _Path | Sequence[_Path] = (),
    sizes: _SizeLike | Sequence[_SizeLike] = (),
    *,
    launch: _Path | None = None,
    output: _Path | None = None,
    append: bool = False,
    gpu: int = 0,
    arch: str | None = None,
    check: bool = True,
    warm: bool = False,
    report: _Path | None = None,
) -> BenchResult:
    """Time kernel folders and libraries at `sizes`, or any kernels at one `launch`.

    Without sizes, a library is timed at its own and a folder at `SIZES`. `output` is a CSV file
    that `calibrate` reads. Operands come from memory, unless `warm`. With `report`, a fixed set of
    kernels is timed and estimated instead, and that file gets the results.
    """
    paths = [Path(kernels)] if isinstance(kernels, str | PathLike) else list(map(Path, kernels))
    if report is not None:
        given: dict[str, object] = {
            "the kernels": paths,
            "--size": sizes,
            "--launch": launch,
            "-o": output,
        }
        given |= {"--append": append, "--arch": arch}
        if extra := [name for name, value in given.items() if value]:
            raise GemmsmithError(
                "--report times a fixed set of kernels, so that its file holds nothing of yours. "
                f"Leave out {' and '.join(extra)}."
            )
        return _surveyed(open_gpu(gpu), Path(report), check, warm)
    if not paths:
        raise GemmsmithError("there is nothing to time. Give kernels, or --report FILE.")
    is_one = isinstance(sizes, str) or any(isinstance(each, int) for each in sizes)
    known = [parse_size(as_text(size)) for size in ([sizes] if is_one else sizes)]
    if launch is not None and len(known) > 1:
        raise GemmsmithError("beside --launch, --size says how much work that does. Give one.")
    if append and output is None:
        raise GemmsmithError("--append adds rows to a file. Name it with -o.")
    device = open_gpu(gpu)
    # Whatever is wrong with the input shows before anything is timed.
    subjects: list[_Gemm | _Launched]
    skipped: list[str] = []
    if launch is None:
        subjects = []
        for path in paths:
            if is_library(path):
                library = open_library(path)
                subjects += _of_library(library, known, arch, device)
                skipped += library.without_layers("bench times only GEMMs")
            else:
                subjects.append(_gemm(path, known, arch, device))
    else:
        file, work = Path(launch), next(iter(known), None)
        read = read_launch(file).launch
        subjects = [
            _Launched(path, _code(path, arch, device, read.kernel), file, read, work)
            for path in paths
        ]
    if output is not None:
        require_room(Path(output), "size" if launch is None else "launch", append, warm)
    times: list[Measurement] = []
    agreements = []
    for subject in subjects:
        program = Program(device, subject.code_object, str(subject.path), arch and device.arch)
        agreement = subject.compare(program) if check else Agreement([])
        agreements.append((subject.path, agreement))
        if not agreement.findings:
            times += subject.measure(program, warm)
    findings = [
        replace(finding, message=f"{path}: {finding.message}")
        for path, agreement in agreements
        for finding in agreement.findings
    ]
    compared = sum(each.compared for _, each in agreements)
    identical = sum(each.identical for _, each in agreements)
    result = BenchResult(
        device.name or device.arch, device.device, times, findings, compared, identical, skipped
    )
    if output is not None and times:
        write_times(Path(output), times, result.gpu, append)
    return result


def _surveyed(gpu: Gpu, path: Path, check: bool, warm: bool) -> BenchResult:
    from gemmsmith.api.survey import survey  # The generator and the model are slow to import.

    kernels = survey(gpu, path, check, warm).kernels
    times = [
        Measurement(
            Path(kernel.name),
            parse_size(each.size),
            None,
            each.measured_us,
            each.spread,
            warm,
            estimated_us=each.estimated_us,
        )
        for kernel in kernels
        for each in kernel.times
    ]
    findings = [
        emu.Finding(each.kind, f"{kernel.name}: {each.message}")
        for kernel in kernels
        for each in kernel.findings
    ]
    compared = sum(kernel.compared for kernel in kernels)
    identical = sum(kernel.identical for kernel in kernels)
    return BenchResult(gpu.name or gpu.arch, gpu.device, times, findings, compared, identical)


def _code(path: Path, arch: str | None, gpu: Gpu, name: str | None = None) -> bytes:
    if is_library(path):
        raise GemmsmithError(f"{path} is a library, and --launch is for one kernel. Leave it out.")
    code_object = code_object_at(path, arch, name=name, device=gpu.arch)
    code = emu.load_code_object(code_object, name=str(path), arch=arch and target_of(arch).name)
    gpu.require_arch(code.arch, str(path))
    return code_object


def _gemm(path: Path, sizes: Sequence[Size], arch: str | None, gpu: Gpu) -> _Gemm:
    code_object = _code(path, arch, gpu)
    if not path.is_dir():
        raise GemmsmithError(
            f"{path} does not say how it is launched. Give --launch, or a kernel folder."
        )
    return _Gemm(path, code_object, read_record(path), sizes or [*map(parse_size, SIZES)])


def _of_library(
    library: Library, sizes: Sequence[Size], arch: str | None, gpu: Gpu
) -> Iterator[_Gemm]:
    gpu.require_arch(library.index.arch, f"the library {library.path}")
    if arch:
        gpu.require_arch(target_of(arch).name, f"--arch {arch}")
    for problem in library.index.problems:
        wanted = sizes or [each.size for each in problem.sizes]
        for entry in problem.kernels:
            if its_own := [size for size in wanted if problem.pick(size) is entry]:
                kernel = library.load(entry)
                yield _Gemm(library.path / entry.folder, kernel.code_object, kernel.record, its_own)
