import csv
import io
import json
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gemmsmith.artifacts.library import describe
from gemmsmith.errors import GemmsmithError
from gemmsmith.gemm.request import Request
from gemmsmith.tune import reading
from gemmsmith.tune.reading import read_demands

SHARED = Path(__file__).parents[3] / "shared"
PLAIN = Request("gfx942")
BENCH = "hipblaslt-bench -m 96 -n 8 -k 64 --transA T --transB N"


@pytest.fixture
def read(tmp_path):
    def read(text, defaults=PLAIN, encoding="utf-8"):
        (tmp_path / "sizes").write_bytes(text.encode(encoding))
        whole = read_demands(tmp_path / "sizes", defaults)
        demands, skipped = whole.sizes, whole.skipped
        found = [f"{each.calls} of {each.size} {describe(each.request)}" for each in demands]
        return found, [(each.line, each.reason) for each in skipped]

    return read


@pytest.mark.parametrize(
    "text",
    [
        "M,N,K\n8,1280,64\n",
        "m;n;k\r\n8;1280;64\r\n;;\r\n",
        "K\tM\tN\r64\t8\t1280",
        "sep=;\nLlama's sizes;;\n\n M ; N ; K \n8,0; 1.280 ;64\n",
        '"M","N","K","note"\n"8","1,280","64.0","a, b"\n',
        "| M | N | K |\n|---|---|---|\n| 8 | 1 280 | 64 |\n",
        "M    N  K\n8 1280 64\n",
        "# M,N,K\n# 1,2,3\n8,1280,64,,\n",
        ",M,N,K,bias,dtype,outdtype,scaleAB\n0,8,1280,64,FALSE,torch.bfloat16,BF16,false\n",
        "The sizes M N K of a model\nM,N,K\n8,1280,64\n",
        "1280 X 8 x 64\n",
        "M (tokens),N (out),K,dtype,type\n8,1280,64,bf16,bf16\n",
        "M,N,K\n\uff18,1.28E+03,\xa064\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_tables_as_people_save_them(read, text, encoding):
    found, skipped = read(text, encoding=encoding)
    assert found == ["1 of 1280x8x64 bf16->bf16 TN"]
    assert [line for line, _ in skipped if line] == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "M,N,K,bias,dtype,outdtype,scaleAB,bpreshuffle\n"
            "8,96,64,True,torch.float8_e4m3fnuz,torch.float16,True,True",
            "96x8x64 fp8fnuz->f16 TN bias=m feed_a=shuffled scale_a=scalar scale_b=scalar",
        ),
        ("B,M,N,K,q_dtype_w\n3,8,96,64,torch.int8", "96x8x64x3 i8->i32 TN"),
        (
            "[0]:transA,transB,batch_count,m,n,k,a_type,b_type,d_type,us\n"
            "    N,T,1,96,8,64,f16_r,f16_r,f32_r,4.5",
            "96x8x64 f16->f32 NT",
        ),
        (
            f"[rank 3] 12:00:01 ./{BENCH}  --alpha -1.0 --batch_count 2 --scaleA 0 --bias_vector "
            "--bias_source d --a_type f16_r --b_type f16_r --c_type f16_r --d_type f16_r "
            "--bias_type f32_r --solution_index -7 --activation_type gelu --new_flag 5",
            "96x8x64x2 f16->f16 TN activation=gelu bias=m bias_type=f32",
        ),
        (f"{BENCH} --bias_type f32_r --activation_type none", "96x8x64 bf16->bf16 TN"),
        (
            f"{BENCH} -r f8_r --d_type bf16_r --scaleA s --scaleB 2 --scaleD --scaleAlpha_vector",
            "96x8x64 fp8fnuz->bf16 TN alpha_vector=m scale_a=scalar scale_b=vector scale_d=scalar",
        ),
        (f"{BENCH} -r f4_r --d_type f16_r --scaleA 3 --scaleB 3", "96x8x64 mxfp4->f16 TN"),
        (f"{BENCH} \\\n -r f32_r \\\n --compute_type=xf32_r", "96x8x64 xf32->f32 TN"),
        (
            f"{BENCH} --gradient --use_e --activation_type gelu --bias_vector --bias_source b",
            "96x8x64 bf16->bf16 TN activation=dgelu aux=bf16 bias_gradient=b",
        ),
        (
            f"{BENCH} --grouped_gemm -m 96 -n 5 -k 64",
            "96x13x64x2 bf16->bf16 TN batching=grouped",
        ),
        (
            "rocblas-bench -f gemm_batched -r h --transposeA C -m 96 -n 8 -k 64 "
            "--batch_count 4 # -m 1",
            "96x8x64x4 f16->f16 TN batching=pointers",
        ),
        (
            "- { function: matmul, M: 96, N: 8, K: 64, transA: N, transB: N, scaleA: 0, "
            "bias_vector: true, a_type: bf16_r, b_type: bf16_r, d_type: bf16_r, bias_type: bf16_r, "
            "compute_type: c_f32_r, activation_type: swish, call_count: 1 }",
            "96x8x64 bf16->bf16 NN activation=silu bias=m bias_type=bf16",
        ),
        (
            "- { rocblas_function: \"rocblas_dgemm\", transB: 'T', M: 96, N: 8, K: 64 }",
            "96x8x64 f64->f64 NT",
        ),
        ("- {K: 64, M: 96, N: 8, function: matmul,\n  transB: T}", "96x8x64 bf16->bf16 NT"),
        (
            "---\n- K: 64\n  M: 96\n  N: 8\n  function: matmul\n  transB: T\n",
            "96x8x64 bf16->bf16 NT",
        ),
        (
            "Validator,PT_VERSION,2.6\nGemmTunableOp_tf32_NN,nn_96_8_64,Default,0.1",
            "96x8x64 xf32->f32 NN",
        ),
        (
            "GemmStridedBatchedTunableOp_Half_NT;nt_96_8_64_B_5_ld_96_8_96",
            "96x8x64x5 f16->f16 NT",
        ),
        (
            "GemmAndBiasTunableOp_float_TN,tn_96_8_64_ld_64_64_96,BLAS_PARAMS: "
            "- { function: matmul, M: 96, N: 8, K: 64, activation: RELU }",
            "96x8x64 f32->f32 TN activation=relu bias=m",
        ),
        (
            "ScaledGemmTunableOp_Float8_e4m3fnuz_Float8_e5m2fnuz_BFloat16_TN,"
            "tn_96_8_64_ld_64_64_96_rw_1_bias_Half",
            "96x8x64 fp8fnuz*bf8fnuz->bf16 TN bias=m bias_type=f16 scale_a=vector scale_b=vector",
        ),
    ],
)
def test_what_a_line_asks_for(read, text, expected):
    assert read(text) == read(text.upper()) == ([f"1 of {expected}"], [])


WIDE = f"{BENCH} -r f32_r"


@pytest.mark.parametrize(
    ("flags", "types"),
    [
        ("--compute_type f32_bf16_r", "f32_as_bf16->f32"),
        ("--compute_type c_f32_fast_f16_r", "f32_as_f16->f32"),
        ("--compute_type_gemm c32f_fast_16bf", "f32_as_bf16->f32"),
        ("--compute_type x", "xf32->f32"),
        ("--compute_type f32_f8bf8_fnuz_r", "f32_as_fp8fnuz*f32_as_bf8fnuz->f32"),
        (
            "--compute_input_typeA f8_r --compute_input_typeB bf8_r",
            "f32_as_fp8fnuz*f32_as_bf8fnuz->f32",
        ),
        ("--a_type f8_r --b_type f16_r --compute_type f32_r", "fp8fnuz*f16_as_fp8fnuz->f32"),
        ("--a_type f8_r --b_type f16_r --compute_type f32_f16_r", "fp8fnuz*f16->f32"),
        ("-r f16_r --compute_type f16_r --flags 2", "f16->f16"),
        ("-r i8_r --d_type i32_r --compute_type i32_r --scale_type i32_r", "i8->i32"),
    ],
)
def test_compute_types(read, flags, types):
    assert read(f"{WIDE} {flags}") == ([f"1 of 96x8x64 {types} TN"], [])


@pytest.mark.parametrize(
    ("columns", "cells", "expected"),
    [
        ("a_type,b_type", "bf16,fp8", "fp8fnuz*bf16->bf16 TN"),
        ("a_type", "f16", "f16->f16 TN"),
        ("b_type", "fp8", "fp8fnuz*bf16->bf16 TN"),
        ("dtype,q_dtype_a,q_dtype_w", "f16,bf8,fp8", "fp8fnuz*bf8fnuz->f16 TN"),
        ("scaleA,scaleB", "vector,scalar", "bf16->bf16 TN scale_a=scalar scale_b=vector"),
        ("swizzleB,swizzleA", "1,0", "bf16->bf16 TN feed_a=shuffled"),
        ("transB", "T", "bf16->bf16 TN"),
        ("layout", "NT", "bf16->bf16 NT"),
        ("gradient,bias,bias_source", "1,1,a", "bf16->bf16 TN bias_gradient=b"),
        ("dtype,compute_input_typeA", "f32,f16", "f32*f32_as_f16->f32 TN"),
        ("dtype,sparse,r,libtype", "f16,yes,16,asm", "f16->f16 TN sparse"),
    ],
)
def test_in_pytorchs_order_a_is_the_m_by_k_operand(read, columns, cells, expected):
    assert read(f"M,N,K,{columns}\n8,96,64,{cells}") == ([f"1 of 96x8x64 {expected}"], [])


def test_a_column_names_only_its_own_type(read):
    defaults = Request("gfx942", type_b="f16", out_type="f32")
    assert read("M,N,K,precision\n8,96,64,fp8", defaults)[0] == ["1 of 96x8x64 fp8fnuz->f32 TN"]
    assert read(f"{BENCH} --a_type f8_r", defaults)[0] == ["1 of 96x8x64 fp8fnuz*f16->f32 TN"]


@pytest.mark.parametrize("last", ["Total,9,9,9", "**Grand total:**,9,9,9", "Mean,2,3,4", ",4,7,8"])
def test_a_row_of_totals_is_no_size(read, last):
    found, skipped = read(f"name,M,N,K\nup,1,2,3\ntotal_proj,3,5,5\n{last}")
    assert (len(found), skipped) == (2, [(4, "it sums up other rows, and is no size.")])


def test_sizes_that_happen_to_add_up_are_kept(read):
    assert len(read("M,N,K\n8,8,16\n16,16,32\n24,24,48")[0]) == 3


def test_a_cell_of_several_lines(read):
    text = 'M,N,K,note\n8,96,64,"was\n1,2,3,\nbefore"\n'
    assert read(text) == (["1 of 96x8x64 bf16->bf16 TN"], [])


def test_repeats_are_merged_across_formats_and_spellings(read):
    found, _ = read(
        f"{BENCH} --bias_vector\n"
        f"{BENCH} --bias_vector --bias_type bf16_r{' ' + BENCH}\n"
        "- { function: matmul, M: 96, N: 8, K: 64, transA: T, transB: N, call_count: 40 }\n"
        "GemmAndBiasTunableOp_BFloat16_TN,tn_96_8_64\n"
        "M,N,K,calls\n8,96,64,500\nN,M,K\n96,8,64\n"
    )
    assert found == ["3 of 96x8x64 bf16->bf16 TN bias=m", "542 of 96x8x64 bf16->bf16 TN"]


@pytest.mark.parametrize(
    ("line", "calls"),
    [
        (f"     96 {BENCH}", 96),
        (f"1200000 ./{BENCH}", 1_200_000),
        (f"     7\t{BENCH}", 1),
        (f"3: {BENCH}", 1),
        (f"1730541601 {BENCH}", 1),
        (f"[2024-11-02 10:00:01][default3]:{BENCH}", 1),
        (json.dumps({"log": f"{BENCH}\n", "stream": "stdout"}), 1),
    ],
)
def test_of_what_stands_around_a_logged_line_only_the_count_of_uniq_matters(read, line, calls):
    assert read(line) == ([f"{calls} of 96x8x64 bf16->bf16 TN"], [])


def test_options_apply_where_a_line_is_silent(read):
    defaults = Request("gfx942", "f16", "NN").with_settings({"bias": "m", "split_k": 1})
    found, _ = read("M,N,K,dtype,bias\n1,2,3,,\n1,2,3,f32,no\n", defaults)
    assert found == ["1 of 2x1x3 f16->f16 NN bias=m split_k=1", "1 of 2x1x3 f32->f32 NN split_k=1"]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("8,abc,64,bf16", "'abc', not a whole number"),
        ("8,1.5,64,bf16", "'1.5', not a whole number"),
        ("8,8.000,64,bf16", "reads two ways"),
        ("#N/A,8,64,bf16", "'#n/a', not a whole number"),
        ("#DIV/0!,8,64,bf16", "not a whole number"),
        ("8,,64,bf16", "not a whole number"),
        ("0,8,64,bf16", "must be from 1"),
        ("8,2147483648,64,bf16", "must be from 1"),
        ("8,96,16777217,bf16", "tuning stops at"),
        ("8,96,6", "3 cells"),
        ("8,1,280,64,bf16", "5 cells"),
        ("8,96,64,bf17", "unknown type 'bf17'"),
        ("hipblaslt-bench -m 96 -n 8", "gives no k"),
        (f"{BENCH} --transA X", "unknown layout"),
        (f"{BENCH} --c_type f16_r --d_type f32_r", "different types"),
        (f"{BENCH} --scaleA 5", "scaling"),
        (f"{BENCH} --activation_type mish", "unknown activation"),
        ("rocblas-bench -f gemv -r s -m 96 -n 8", "gemv is not a GEMM"),
        ("rocblas-bench -f gemm -r f16_c -m 96 -n 8 -k 4", "complex"),
        ("- { function: matmul, M: 96, N: 8, K: 64, call_count: 1", "closing brace"),
        ("hipblaslt-bench --api_method c -m 96 -n 8 -k 64 --lda 64 --transA T", "cut short"),
        (f"{BENCH} Running: mpirun -n 4", "gives -n twice"),
        (f"{WIDE} --compute_type f64_r", "kernels sum f32 in f32"),
        (f"{WIDE} --compute_type f32_i8_r", "not rounded to i8"),
        (f"{WIDE} --compute_type fast", "compute type is 'fast'"),
        (f"{WIDE} --compute_input_typeA f8_r --scaleA 1", "before it rounds"),
        (f"{BENCH} -r f16_r --flags 4", "cuts f16 to bf16"),
        (f"{BENCH} --amaxScaleA", "amaxscalea is 'true', a setting that gemmsmith lacks"),
        (f"{BENCH} --scaleABlockRowSize 16", "a setting that gemmsmith lacks"),
        (f"{BENCH} --batch_mode 2", "batch_mode"),
        ("GemmTunableOp_Half_TN,tn_96_8", "not of the form"),
        ("8" * 200_000, "longer than"),
    ],
    ids=lambda text: text[-30:],
)
def test_a_line_that_cannot_be_used_is_reported_with_its_number(read, line, reason):
    found, skipped = read(f"M,N,K,dtype\n\n{line}\n1,2,3,bf16\n")
    assert found == ["1 of 2x1x3 bf16->bf16 TN"]
    [(number, said)] = skipped
    assert number == 3 and reason in said


def test_columns_that_disagree_are_not_guessed_between(read):
    with pytest.raises(GemmsmithError, match="'f16' and 'f32'"):
        read("M,N,K,dtype,type\n1,2,3,f16,f32\n")


def test_other_output_is_named_once(read):
    assert read(f"loading\n\x1b[32m{BENCH}\x1b[0m\n\n1920x1080\n")[1] == [
        (None, "no GEMM in lines 1, 4.")
    ]


def test_sizes_and_standard_input(monkeypatch):
    piped = io.TextIOWrapper(io.BufferedReader(io.BytesIO(BENCH.encode())))
    monkeypatch.setattr(sys, "stdin", piped)
    demands = read_demands(["96X8x64", (96, 8, 64), "-", [1, 2, 3, 4]], PLAIN).sizes
    assert [(each.size, each.calls) for each in demands] == [((96, 8, 64, 1), 3), ((1, 2, 3, 4), 1)]
    assert read_demands((1, 2, 3), PLAIN).sizes[0].size == (1, 2, 3, 1)
    assert not piped.closed


@pytest.mark.parametrize(
    ("sources", "message"),
    [
        ([], "nothing to tune"),
        (["96x8"], "not of the form"),
        (["96x0x8"], "must be from 1"),
        (["absent.csv"], "cannot read absent.csv"),
        ([__file__.replace("test_reading", "conftest")], "holds no size"),
    ],
)
def test_refusals(sources, message):
    with pytest.raises(GemmsmithError, match=message):
        read_demands(sources, PLAIN)


def test_limits(read, monkeypatch):
    monkeypatch.setattr(reading, "MOST_SIZES", 2)
    monkeypatch.setattr(reading, "MOST_REPORTS", 1)
    assert read("M,N,K\n1,1,1\nx\ny\nz")[1][1:] == [(None, "2 more lines cannot be used.")]
    with pytest.raises(GemmsmithError, match="sizes:3: that makes more than 2 different sizes"):
        read("1x1x1\n1x1x2\n1x1x3\n")


PIECES = [*BENCH.split(), *'{},:;|"\\\n\0 ', "function: matmul", "M", "N", "K", "GemmTunableOp_"]


@given(st.lists(st.sampled_from(PIECES), max_size=30), st.sampled_from(" ,"))
def test_no_line_gives_a_traceback(pieces, separator):
    for table in (None, reading.table_of("m,n,k")):
        with suppress(GemmsmithError):
            calls = reading._understood(separator.join(pieces), table, PLAIN)[1]
            assert all(min(call.size) >= 1 for call in calls or ())


@pytest.mark.parametrize("path", sorted(SHARED.glob("shapes/*.csv")), ids=lambda path: path.name)
def test_published_lists(path):
    rows = [row for row in csv.DictReader(path.read_text().splitlines()) if row["M"].strip()]
    found = read_demands(path, PLAIN)
    demands, skipped = found.sizes, found.skipped
    assert skipped == []
    assert sum(each.calls for each in demands) == len(rows)
    assert {(*each.size[:3], "bias" in dict(each.request.settings)) for each in demands} == {
        (int(row["N"]), int(row["M"]), int(row["K"]), row.get("bias") == "True") for row in rows
    }


GROUPED = "hipblaslt-bench --api_method cpp --grouped_gemm"
TYPES = "--transA T --transB N --a_type f16_r --b_type f16_r --d_type f16_r --compute_type f32_r"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            f"{GROUPED}  -m 96 -n 7 -k 64 --lda 64 -m 96 -n 0 -k 64 -m 32 -n 3 -k 64 "
            f"-m 16 -n 0 -k 8 -m 96 -n 30 -k 64 --batch_count 1 {TYPES} --any_stride",
            ["1 of 96x37x64x3", "1 of 32x3x64"],
        ),
        (f"{GROUPED} -m 96 -k 64 -n 2 -n 3 --batch_count 2 {TYPES}", ["1 of 96x10x64x4"]),
        (
            '- { function: matmul, grouped_gemm: " m: 96, n: 5, k: 64, lda: 64, stride_d: 0, '
            'm: 96, n: 9, k: 64, lda: 64, stride_d: 0", transA: T, transB: N, batch_count: 1, '
            "a_type: f16_r, b_type: f16_r, d_type: f16_r, bias_type: non-supported type, "
            "call_count: 3 }",
            ["3 of 96x14x64x2"],
        ),
        (
            "[0]:transA,transB,grouped_gemm,batch_count,m,n,k,lda,a_type,b_type,d_type,us\n"
            "    T,N,2,1,(96,96),(4,21),(64,64),(64,64),f16_r,f16_r,f16_r,8.2",
            ["1 of 96x25x64x2"],
        ),
        (
            'm;n;k;[0]:transA;grouped_gemm;dtype\n(96;96);"(4";"21)";(64; 64);T;2;f16',
            ["1 of 96x25x64x2"],
        ),
    ],
)
def test_grouped_calls(read, text, expected):
    assert read(text) == ([f"{each} f16->f16 TN batching=grouped" for each in expected], [])


@pytest.mark.parametrize(
    "row",
    [
        "T,2,(96,96),(4,21),(64,,f16",
        "T,2,(96,96),(4,checked,21),(64,64),f16",
        "64),(64,21),(4,96),(96,2,T,f16",
        "T,2,(96,96),(4,21),5,(64,64),f16",
    ],
)
def test_a_grouped_row_that_a_spreadsheet_mixed_up_is_named_with_the_cause(read, row):
    found, [(line, reason)] = read(f"transA,grouped_gemm,m,n,k,dtype\nT,0,8,8,8,f16\n{row}")
    assert (len(found), line) == (1, 3)
    assert "A spreadsheet splits a list such as (96,96)" in reason


def test_complex_calls(read):
    found, _ = read(
        "rocblas-bench -f gemm_ex -r f64_c --compute_type f64_c --transposeA C -m 96 -n 8 -k 4\n"
        "GemmTunableOp_c10::complex<float>_NT,nt_96_8_4_ld_96_8_96\n"
    )
    assert found == ["1 of 96x8x4 c64->c64 CN", "1 of 96x8x4 c32->c32 NT"]


def test_block_scaled_calls(read):
    found, skipped = read(
        "ScaledGemmTunableOp_Float4_e2m1fn_x2_Float4_e2m1fn_x2_Half_TN,tn_64_8_256_rw_0_bias_None\n"
        f"{BENCH} -r f4_r --d_type f16_r --scaleA 6 --scaleB 6\n"
        f"{GROUPED} -m 96 -m 96 -n 1 -n 2 -n 3 -k 64 {TYPES}\n"
        f"{GROUPED} -m 96 -n 1 -k 64 -m 96 -n 2",
        Request("gfx950"),
    )
    assert found == ["1 of 64x8x256 mxfp4->f16 TN"]
    reasons = ("E4M3 for each 16 elements", "m 2 times for 3 groups", "cut short")
    assert all(part in said for part, (_, said) in zip(reasons, skipped, strict=True))
