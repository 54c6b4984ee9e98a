import csv
import random
import struct

import pytest
from conftest import launch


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


def test_it_reduces_files(tmp_path):
    values = random.Random(1)
    for rank in range(2):
        data = struct.pack("1001e", *(values.gauss(0, 1) for _ in range(1001)))
        (tmp_path / f"rank {rank}.bin").write_bytes(data)
    (row,) = bench(
        tmp_path, 2, "-d", "f16", "--executor", "daemon", "--input", tmp_path / "rank {rank}.bin"
    )
    assert (row["count"], row["wrong"], row["executor"]) == ("1001", "0", "daemon")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--input", "missing-{rank}"], "missing-0"),
        (["--codec", "q5"], "q8, q6, q4"),
        (["--codec", "q8", "-d", "i32"], "exact codec"),
        (["-b", "2M", "-e", "1M"], "larger"),
    ],
)
def test_bad_input_names_its_cause_once(arguments, cause):
    result = launch(2, "qreduce-bench", "--backend", "cpu", *arguments)
    assert result.returncode != 0
    assert result.stderr.count(cause) == 1
