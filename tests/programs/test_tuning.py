import ctypes
import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import tomllib
from harness import BIN, BUILD, run, wait_until

QREDUCE = BIN / "qreduce"

# Format 1, as released. Every later release must still read it.
FORMAT_1 = """\
format = 1

[[setting]]
backend = 'cpu'
model = ''
executor = 'daemon'
link = 'host'
world = 2
ranks_per_gpu = 0
blocks = 1
direct_blocks = 1
share_bytes = 6144
one_shot_words_max_bytes = 0
two_shot_words_max_bytes = 0
one_shot_tiles_max_bytes = 12345
direct_min_bytes = 0
codec_min_bytes = 4503599627370496
"""


@pytest.fixture
def file(tmp_path, monkeypatch):
    path = tmp_path / "tuning.toml"
    monkeypatch.setenv("QREDUCE_TUNING_FILE", str(path))
    monkeypatch.setenv("QREDUCE_RUNTIME_DIR", str(tmp_path / "run"))
    return path


def tuning_in_use():
    """By a new daemon, for two CPU ranks."""
    daemon = subprocess.Popen([BIN / "qreduced"], stderr=subprocess.DEVNULL)
    try:
        wait_until(lambda: run(QREDUCE, "status").returncode == 0)
        library = ctypes.CDLL(str(BUILD / "lib/libqreduce.so"))
        comms = [ctypes.c_void_p(), ctypes.c_void_p()]
        with ThreadPoolExecutor() as pool:
            joins = [
                pool.submit(library.qr_comm_join, b"g", rank, 2, None, ctypes.byref(comm))
                for rank, comm in enumerate(comms)
            ]
        assert [join.result() for join in joins] == [0, 0]
        (group,) = json.loads(run(QREDUCE, "groups", "--json").stdout)["groups"]
        for comm in comms:
            library.qr_comm_leave(comm)
        return group["plan"]["tuning"]
    finally:
        daemon.terminate()
        daemon.wait()


@pytest.mark.parametrize(
    "saved",
    [
        FORMAT_1,
        "\ufeff" + FORMAT_1.replace("\n", "\r\n"),
        FORMAT_1.replace("'cpu'", '"CPU" # mine'),
    ],
)
def test_the_daemon_plans_by_the_file(file, saved, monkeypatch):
    file.write_bytes(saved.encode())
    monkeypatch.setenv("QREDUCE_EXECUTOR", "daemon")
    tuning = tuning_in_use()
    assert (tuning["share_bytes"], tuning["one_shot_tiles_max_bytes"]) == (6144, "12345")


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (FORMAT_1.replace("format = 1", "format = 2").encode(), "format 2"),
        (FORMAT_1.replace("6144", "1000").encode(), "multiple of 2048"),
        (FORMAT_1.replace("12345", "-1").encode(), "one_shot_tiles_max_bytes"),
        (FORMAT_1.replace("world", "wrold").encode(), "wrold"),
        (FORMAT_1.replace("'host'", "'pcie'").encode(), "peer, host"),
        (FORMAT_1.encode("utf-16"), "UTF-8"),
        (b"", "format"),
    ],
)
def test_a_bad_file_is_named_and_left_as_it_is(file, saved, cause):
    file.write_bytes(saved)
    for result in (run(BIN / "qreduced"), run(QREDUCE, "tune")):
        assert result.returncode == 1
        assert str(file) in result.stderr
        assert cause in result.stderr
    assert file.read_bytes() == saved


def test_a_named_file_must_exist(file):
    assert str(file) in run(BIN / "qreduced").stderr


def test_tune_adds_a_setting_and_keeps_the_others(file):
    file.write_text(FORMAT_1)
    result = run(QREDUCE, "tune", "--backend", "cpu", "--world", 2)
    assert result.returncode == 0, result.stderr
    assert "[####" in result.stderr
    measured, kept = tomllib.loads(file.read_text())["setting"]
    assert kept == tomllib.loads(FORMAT_1)["setting"][0]
    assert {key: int(value) for key, value in tuning_in_use().items()}.items() <= measured.items()


def test_an_interrupted_tune_leaves_nothing_behind(file, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with subprocess.Popen([QREDUCE, "tune", "--backend", "cpu"]) as tune:
        wait_until(file.exists)
        tune.terminate()
    assert tune.returncode == 1
    assert list(tmp_path.iterdir()) == [file]


@pytest.mark.parametrize(("home", "cause"), [("/proc/self", "/proc/"), ("", "HOME is not set")])
def test_a_home_that_cannot_be_written_is_named_with_the_cure(home, cause):
    result = run(QREDUCE, "tune", "--backend", "cpu", env=os.environ | {"HOME": home})
    assert result.returncode == 1
    assert all(words in result.stderr for words in (cause, "--tuning-file"))
