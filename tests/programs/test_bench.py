import csv
import math
import random
import struct

import pytest
from harness import launch


def bench(tmp_path, ranks, *arguments):
    table = tmp_path / "out.csv"
    result = launch(
        ranks, "qreduce-bench", "--backend", "cpu", "-n", 2, "-r", 1, "--csv", table, *arguments
    )
    assert result.returncode == 0, result.stderr
    with table.open() as rows:
        return list(csv.DictReader(rows))


def test_it_runs_each_size_and_codec_beside_mpi(tmp_path):
    rows = bench(
        tmp_path, 3, "-b", "1K", "-e", "64K", "-f", 8, "-d", "float", "-G", 3, "--codec", "exact,q4"
    )
    assert [(row["bytes"], row["library"], row["codec"]) for row in rows] == [
        (size, *who)
        for size in ("1024", "8192", "65536")
        for who in (("qreduce", "exact"), ("qreduce", "q4"), ("mpi", "none"))
    ]
    for row in rows:
        assert row["wrong"] == "0"
        assert (float(row["error"]) > 0.01) == (row["codec"] == "q4")


def test_it_runs_a_codec_with_column_scales_and_with_feedback(tmp_path):
    flags = ("-b", "64K", "-e", "64K", "--codec", "q4", "--refined", "--columns", 64)
    plain, *refined = bench(tmp_path, 2, *flags)
    assert [row["library"] for row in refined] == ["scales", "feedback"]
    assert all(0 < float(row["error"]) < float(plain["error"]) for row in refined)


def test_it_reduces_files(tmp_path):
    values = random.Random(1)
    for rank in range(2):
        data = struct.pack("1001e", *(values.gauss(0, 1) for _ in range(1001)))
        (tmp_path / f"rank {rank}.bin").write_bytes(data)
    row, *_ = bench(
        tmp_path, 2, "-d", "f16", "--executor", "daemon", "--input", tmp_path / "rank {rank}.bin"
    )
    assert (row["count"], row["wrong"], row["executor"]) == ("1001", "0", "daemon")


def save_npy(path, code, descr, shape, fortran=False, missing=0):
    values = random.Random(path.name)
    count = math.prod(shape) - missing
    header = f"{{'descr': '{descr}', 'fortran_order': {fortran}, 'shape': {shape}, }}".ljust(117)
    data = struct.pack(f"{count}{code}", *(values.gauss(0, 1) for _ in range(count)))
    path.write_bytes(b"\x93NUMPY\x01\x00\x76\x00" + f"{header}\n".encode() + data)


@pytest.mark.parametrize(("code", "descr", "used"), [("e", "<f2", "f16"), ("d", "<f8", "f32")])
def test_it_shows_every_codecs_error_on_npy_files(tmp_path, code, descr, used):
    for rank in range(2):
        save_npy(tmp_path / f"{rank}.npy", code, descr, (7, 300))
    rows = bench(tmp_path, 2, "--no-peers", "--input", tmp_path / "{rank}.npy")
    assert {(row["type"], row["count"], row["wrong"]) for row in rows} == {(used, "2100", "0")}
    by_error = [row["codec"] for row in sorted(rows, key=lambda row: float(row["error"]))]
    assert by_error == ["exact", "q8", "q6", "fp8", "fp6", "q4", "q3"]


@pytest.mark.parametrize(
    ("flaw", "cause"),
    [
        ({"descr": ">f4"}, "not little-endian"),
        ({"descr": "<c8"}, "which qreduce lacks"),
        ({"fortran": True}, "Fortran order"),
        ({"missing": 1}, "not 12 f32 values"),
        ({"shape": (5,)}, "has 5 f32"),
    ],
)
def test_an_unfit_npy_file_is_named_with_its_flaw(tmp_path, flaw, cause):
    good = {"code": "f", "descr": "<f4", "shape": (3, 4)}
    save_npy(tmp_path / "0.npy", **good)
    save_npy(tmp_path / "1.npy", **good | flaw)
    result = launch(2, "qreduce-bench", "--backend", "cpu", "--input", tmp_path / "{rank}.npy")
    assert result.returncode != 0
    assert cause in result.stderr
    assert "1.npy" in result.stderr


@pytest.mark.parametrize(
    ("forms", "flags"),
    [
        ("broadcast,all-to-all,norm,permute,permute-in-place", []),
        ("norm", ["--fp8"]),
        (
            "reduce-scatter,all-gather,reduce,split-k,gather-rows,scatter-rows",
            ["--codec", "exact,q6"],
        ),
    ],
)
def test_it_runs_and_checks_the_other_forms(tmp_path, forms, flags):
    sizes = ["-b", 40_000, "-e", 40_000, "-d", "f32", "--columns", 100]
    rows = bench(tmp_path, 3, "--form", forms, *sizes, *flags)
    assert list(dict.fromkeys(row["form"] for row in rows)) == forms.split(",")
    assert {row["wrong"] for row in rows} == {"0"}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--input", "missing-{rank}"], "missing-0"),
        (["--codec", "q5"], "q8, q6, q4, q3, fp8, fp6"),
        (["--form", "broadcast", "--codec", "q8"], "exact codec alone"),
        (["--codec", "q8", "-d", "i32"], "exact codec"),
        (["-b", "2M", "-e", "1M"], "larger"),
    ],
)
def test_bad_input_names_its_cause_once(arguments, cause):
    result = launch(2, "qreduce-bench", "--backend", "cpu", *arguments)
    assert result.returncode != 0
    assert result.stderr.count(cause) == 1
