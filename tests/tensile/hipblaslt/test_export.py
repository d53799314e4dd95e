"""`gemmsmith export`, read back as hipBLASLt's loader walks it."""

import json
import shutil

import msgpack
import pytest
import yaml

from gemmsmith import api, emu
from gemmsmith.artifacts.library import Library, LibraryIndex
from gemmsmith.errors import GemmsmithError
from gemmsmith.gemm.request import Request
from gemmsmith.verify import cases
from tests.tensile.hipblaslt.host import BF16, Tn, packed, u32

TN = "Contraction_l_Alik_Bljk_Cijk_Dijk"
LAZY, WHOLE = "TensileLibrary_lazy_gfx942.dat", "TensileLibrary.dat"
CALL = {
    "TypesEqual": ["BFloat16"] * 5,
    **{"OperationIdentifierEqual": TN, "Processor": "gfx942", "CUCount": 304},
    **{"UseBias": 0, "workspace": 1 << 25},
}


def problem(request, *kernels):
    listed, sizes = [], []
    for position, (tile, settings, served) in enumerate(kernels):
        pinned = {**vars(request.with_settings(settings)), "tile": tile}
        cost = {"tile": (16, 16, 16), "weights": (1,) * 10, "work": "tiles", "splits": 1}
        cost |= {"groups": None, "units": 304, "resident": 1}
        listed.append({"folder": f"kernels/k{position}", "request": pinned, "cost": cost})
        sizes += [{"m": m, "n": n, "k": k, "kernel": position, "time_us": 2} for m, n, k in served]
    return {"request": request, "kernels": listed, "sizes": sizes}


def library_of(folder, *problems, arch="gfx942"):
    index = LibraryIndex(arch=arch, device="mi300x", compute_units=304, problems=problems)
    folder.mkdir(exist_ok=True)
    (folder / "library.json").write_text(index.model_dump_json())
    return Library(folder, index)


PLAIN = problem(Request("gfx942"), ("32x16x32", {"split_k": 1}, [(70, 35, 41)]))
BIASED = problem(
    Request("gfx942").with_settings({"bias": "m"}),
    ("16x16x32", {"stream_k": True}, [(70, 35, 41), (16, 16, 900), (8000, 16, 64)]),
)
MX = problem(Request("gfx942", "mxfp4", "TN"), ("32x32x64", {"split_k": 1}, [(64, 64, 64)]))


def write_stock(folder, activation="Hipblaslt_all", keys=("streamK", "workGroupMappingXCCGroup")):
    """Both kinds of library, each with one solution that takes any call."""
    solution = {
        "index": 41,
        "kernelName": "stock",
        "problemType": {"activationType": activation},
        "sizeMapping": dict.fromkeys(("depthU", *keys), 0),
        "problemPredicate": {"type": "TruePred"},
    }
    leaf = {"solutions": [solution], "library": {"type": "Single", "index": 41}}

    def master(library, solutions):
        rows = [{"predicate": {"type": "TruePred"}, "library": library}]
        return {"solutions": solutions, "library": {"type": "Hardware", "rows": rows}}

    files = {
        LAZY: master({"type": "Placeholder", "value": "TensileLibrary_BB_gfx942"}, []),
        "TensileLibrary_BB_gfx942.dat": leaf,
        WHOLE: master(leaf["library"], [solution]),
    }
    folder.mkdir()
    for name, content in files.items():
        (folder / name).write_bytes(msgpack.packb(content))
    (folder / "Kernels.so-000-gfx942.hsaco").write_bytes(b"helpers")
    return folder


def holds(predicate, call, size):
    kind, value = predicate["type"], predicate.get("value")
    if kind in ("And", "AMDGPU"):
        return all(holds(each, call, size) for each in (value if kind == "And" else [value]))
    if kind == "UseBias":
        return value >= call[kind]
    if kind == "WorkspaceCheck":
        return size[0] * size[1] * value[0] * value[2] <= call["workspace"]
    return call.get(kind, value) == value


def find(path, size, **changes):
    """The solution for a call, and the stem of the file that it is in."""
    call, file = CALL | changes, msgpack.unpackb(path.read_bytes())

    def walk(node):
        if node["type"] == "Placeholder":
            return find(path.with_name(node["value"] + ".dat"), size, **changes)
        if node["type"] == "ProblemMap":
            return walk(node["map"][TN])
        if "rows" in node:
            taken = (walk(r["library"]) for r in node["rows"] if holds(r["predicate"], call, size))
            return next(filter(None, taken), None)
        key = [size[0], size[1], 1, size[2]]
        rows = [row for row in node["table"] if row["key"] == key] if "table" in node else [node]
        found = [s for s in file["solutions"] for row in rows if s["index"] == row["index"]]
        return next(
            ((s, path.stem) for s in found if holds(s["problemPredicate"], call, size)), None
        )

    return walk(file["library"])


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    root = tmp_path_factory.mktemp("export")
    before = contents(write_stock(root / "stock"))
    library = library_of(root / "tuned", BIASED, MX, PLAIN)
    result = api.export(library.path, root / "out", merge=root / "stock", workers=1)
    assert contents(root / "stock") == before
    return root / "out", result


@pytest.fixture
def plain(tmp_path):
    return library_of(tmp_path / "tuned", PLAIN)


def export(library, output, **options):
    return api.export(library, output, check=False, workers=1, **options)


@pytest.mark.sweep
def test_it_says_what_it_changed_and_left_out(exported):
    result = exported[1]
    assert (len(result.kernels), result.sizes, result.reshared, result.findings) == (3, 4, 3, [])
    assert result.skipped == ["mxfp4 TN: hipBLASLt 6.4 passes its own kernels no MX scales"]


def test_logic_files_select_the_custom_kernels(exported):
    folder, result = exported
    listed = {}
    for name in result.logic:
        logic = yaml.safe_load((folder / name).read_text())
        assert (logic[2], logic[11]) == ({"Architecture": "gfx942", "CUCount": 304}, "Equality")
        for size, (position, _) in logic[7]:
            symbol = logic[5][position]["CustomKernelName"]
            assert f"\n{symbol}:\n" in (folder / "CustomKernels" / f"{symbol}.s").read_text()
            listed[logic[4]["UseBias"], *size] = logic[5][position]["StreamK"]
    split = {(1, 70, 35, 1, 41): 3, (1, 16, 16, 1, 900): 3}
    assert listed == {(0, 70, 35, 1, 41): 0, (1, 8000, 16, 1, 64): 0, **split}


@pytest.mark.parametrize("master", [LAZY, WHOLE])
def test_tuned_sizes_get_our_kernels_and_the_rest_keep_theirs(exported, master):
    path = exported[0] / "library" / master

    def tile(size, **changes):
        solution = find(path, size, **changes)[0]
        return solution["sizeMapping"]["macroTile"][:2] if solution["index"] > 41 else "stock"

    assert tile((70, 35, 41)) == [32, 16]
    assert tile((70, 35, 41), UseBias=1) == tile((16, 16, 900)) == [16, 16]
    assert tile((16, 16, 900), workspace=304 * 16 * 16 * 4) == [16, 16]
    assert tile((16, 16, 900), workspace=304 * 16 * 16 * 4 - 1) == "stock"
    assert tile((70, 35, 42)) == tile((70, 35, 41), CUCount=80) == "stock"
    assert tile((70, 35, 41), TypesEqual=["Half"] * 5) == "stock"
    assert (path.parent / "Kernels.so-000-gfx942.hsaco").read_bytes() == b"helpers"


def test_a_solution_says_all_that_its_launch_needs(exported):
    folder = exported[0] / "library"
    solution, stem = find(folder / LAZY, (70, 35, 41))
    (rows, columns, _), (x, y, z) = (solution["sizeMapping"][k] for k in ("macroTile", "workGroup"))
    count, call = -(-70 // rows) * -(-35 // columns), Tn(70, 35, 41)
    arguments = packed([*u32(1, 1, 0, count), *call.fields()])
    launch = emu.Launch((count, 1, 1), (x * y * z, 1, 1), arguments, kernel=solution["kernelName"])
    assert (
        emu.run(emu.load_code_object((folder / f"{stem}.co").read_bytes()), launch).findings == []
    )
    assert (call.read() == (call.product + call.addend).astype(BF16)).all()


def test_a_second_merge_keeps_the_first(exported, plain, tmp_path):
    export(plain, tmp_path / "out", merge=exported[0] / "library")
    path = tmp_path / "out" / "library" / WHOLE
    indices = [each["index"] for each in msgpack.unpackb(path.read_bytes())["solutions"]]
    assert len(set(indices)) == len(indices) and find(path, (70, 35, 41))[0]["index"] == max(
        indices
    )
    assert find(path.with_name(LAZY), (16, 16, 900))[0]["kernelName"] != "stock"


def test_the_command_repeats_its_bytes_and_replaces_only_its_own_folder(plain, tmp_path, command):
    out = tmp_path / "out"
    export(plain, out)
    first = contents(out)
    status, said, _ = command("export tuned -o out --no-check --workers 1 --json")
    printed = json.loads(said)
    assert status == 0 and contents(out) == first
    assert (out / printed["kernels"][0]).is_file() and printed["merged"] is None
    (out / "Logic" / "mine.yaml").write_text("mine")
    with pytest.raises(GemmsmithError, match=r"Logic/mine\.yaml, which no export wrote"):
        export(plain, out)
    (out / "Logic" / "mine.yaml").unlink()
    (out / printed["kernels"][0]).write_text("// mine")
    with pytest.raises(GemmsmithError, match=r"\.s: it was edited"):
        export(plain, out)


@pytest.mark.parametrize("fault", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_fault_midway_leaves_the_earlier_export(exported, plain, tmp_path, monkeypatch, fault):
    out = shutil.copytree(exported[0], tmp_path / "out")

    def fail(*_):
        raise fault

    monkeypatch.setattr(shutil, "copyfile", fail)
    with pytest.raises(GemmsmithError if isinstance(fault, OSError) else KeyboardInterrupt):
        export(plain, out, merge=exported[0] / "library")
    assert contents(out) == contents(exported[0])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "tuned"]


def test_a_kernel_that_fails_its_check_stops_the_export(plain, tmp_path, monkeypatch):
    monkeypatch.setattr(cases, "run_case", lambda *_: [emu.Finding("mismatch", "wrong")])
    result = api.export(plain, tmp_path / "out", workers=1)
    assert "32x16x32" in result.findings[0].message and not (tmp_path / "out").exists()


def test_a_linked_stock_file_is_not_written_through(plain, tmp_path):
    real = write_stock(tmp_path / "real")
    before = contents(real)
    (tmp_path / "stock" / "gfx942").mkdir(parents=True)
    for path in real.iterdir():
        (tmp_path / "stock" / "gfx942" / path.name).symlink_to(path)
    export(plain, tmp_path / "out", merge=tmp_path / "stock")
    assert contents(real) == before
    assert find(tmp_path / "out" / "library" / "gfx942" / LAZY, (70, 35, 41))[0]["index"] == 42


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("TensileLiteLibrary_lazy_Mapping.dat", b"", "is not a TensileLite library"),
        (LAZY, b"\x82\xa9solutions", "is not a TensileLite library"),
        (WHOLE, msgpack.packb({"solutions": [], "library": 3}), "is not a TensileLite library"),
        (
            "TensileLibrary_HH_gfx942.dat",
            msgpack.packb({"solutions": [{"index": 1, "sizeMapping": {"CUOccupancy": 1}}]}),
            "later hipBLASLt than 6.4, .* sizeMapping.CUOccupancy",
        ),
    ],
)
def test_a_stock_folder_that_will_not_do_is_refused(plain, tmp_path, name, content, reason):
    (write_stock(tmp_path / "stock") / name).write_bytes(content)
    with pytest.raises(GemmsmithError, match=reason):
        export(plain, tmp_path / "out", merge=tmp_path / "stock")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("keys", "lacking"), [((), "streamK"), (("streamK",), "workGroupMappingXCCGroup")]
)
def test_an_earlier_release_is_refused(plain, tmp_path, keys, lacking):
    stock = write_stock(tmp_path / "stock", "All", keys)
    with pytest.raises(GemmsmithError, match=f"earlier hipBLASLt.*sizeMapping.{lacking}"):
        export(plain, tmp_path / "out", merge=stock)
    assert not (tmp_path / "out").exists()


def test_an_activation_is_merged_only_where_its_word_is_known(tmp_path):
    request = Request("gfx942").with_settings({"activation": "relu"})
    library = library_of(tmp_path / "lib", problem(request, ("16x16x32", {}, [(16, 16, 32)])))
    with pytest.raises(GemmsmithError, match="no solution has the activation Hipblaslt_all"):
        export(library, tmp_path / "out", merge=write_stock(tmp_path / "old", "All"))
    assert not (tmp_path / "out").exists()
    export(library, tmp_path / "out", merge=write_stock(tmp_path / "new"))
    solution, _ = find(tmp_path / "out/library" / LAZY, (16, 16, 32))
    listed = {"type": "ActivationEnumWhiteList", "value": ["None", "Gelu", "Relu"]}
    assert listed in solution["problemPredicate"]["value"]


def test_other_refusals(plain, tmp_path):
    stock = write_stock(tmp_path / "stock")
    for output in (stock, stock / "inside", tmp_path):
        with pytest.raises(GemmsmithError, match="never changed"):
            export(plain, output, merge=stock)
    with pytest.raises(GemmsmithError, match=f"has neither {LAZY}"):
        export(plain, tmp_path / "out", merge=plain.path)
    with pytest.raises(GemmsmithError, match="nothing for hipBLASLt: mxfp4"):
        export(library_of(tmp_path / "mx", MX), tmp_path / "out", release="7.0")
