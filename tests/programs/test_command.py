import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from harness import BIN, run, wait_until

QREDUCE = BIN / "qreduce"
EXAMPLE = BIN / "qreduce-example-c"


def groups():
    return json.loads(run(QREDUCE, "groups", "--json").stdout)["groups"]


def waiting_rank(job):
    before = len(groups())
    rank = subprocess.Popen(
        [EXAMPLE, "0", "2"],
        stderr=subprocess.PIPE,
        text=True,
        env={**os.environ, "QREDUCE_JOB": job},
    )
    wait_until(lambda: len(groups()) > before)
    return rank


@pytest.mark.parametrize(
    "command",
    [
        [],
        ["run"],
        ["assess"],
        ["status"],
        ["groups"],
        ["topology"],
        ["abort"],
        ["tune"],
        ["top"],
        ["inspect"],
        ["doctor"],
        ["drain"],
        ["reload"],
        ["policies"],
        ["remove-policy"],
    ],
)
def test_every_command_has_help(command):
    result = run(QREDUCE, *command, "--help")
    assert result.returncode == 0
    assert "Usage" in result.stdout


def test_run_passes_on_arguments_and_the_exit_status_and_cleans_up():
    script = 'printf "%s\\n" "$QREDUCE_RUNTIME_DIR" "$@"; exit 7'
    words = ["--help", "a b", "$HOME;", "--", ""]
    result = run(QREDUCE, "run", "--", "sh", "-c", script, "sh", *words)
    folder, *seen = result.stdout.splitlines()
    assert (result.returncode, seen) == (7, words)
    assert not Path(folder).exists()


def test_run_passes_on_signals_and_stops_its_daemon():
    script = f'"{QREDUCE}" status --json | tr -d "\\n"; echo; exec sleep 60'
    with subprocess.Popen(
        [QREDUCE, "run", "--", "sh", "-c", script], stdout=subprocess.PIPE
    ) as job:
        pid = json.loads(job.stdout.readline())["pid"]
        job.terminate()
        assert job.wait(20) == 128 + signal.SIGTERM
    assert not Path(f"/proc/{pid}").exists()


def test_run_names_a_missing_program():
    result = run(QREDUCE, "run", "--", "no-such-program")
    assert result.returncode == 127
    assert "no-such-program" in result.stderr


@pytest.mark.parametrize(("kind", "cause"), [("missing", "No such file"), ("long", "too long")])
def test_a_bad_tmpdir_is_named(tmp_path, kind, cause):
    folder = tmp_path / ("t" * 84)
    if kind == "long":
        folder.mkdir()
    variables = os.environ | {"TMPDIR": str(folder) if kind == "long" else "/no/such/folder"}
    for command in (["run", "--", "true"], ["tune", "--tuning-file", tmp_path / "t"], ["doctor"]):
        result = run(QREDUCE, *command, env=variables | {"QREDUCE_RUNTIME_DIR": "/no/such/folder"})
        assert result.returncode == 1
        assert any("TMPDIR" in line and cause in line for line in lines_of(result))


def lines_of(result):
    return (result.stdout + result.stderr).splitlines()


@pytest.mark.parametrize("redirection", [">/dev/full", ">&-"])
def test_output_that_is_lost_is_a_failure(daemon, redirection):
    commands = [(QREDUCE, "groups", "--json"), (QREDUCE, "status"), (QREDUCE, "top", "-d", 0.05)]
    for command in (*commands, (QREDUCE, "--help"), (BIN / "qreduced", "--check-config", "")):
        result = run("sh", "-c", f'"$@" {redirection}', "-", *command)
        assert (result.returncode, "standard output" in result.stderr) == (1, True), command


def test_a_groups_name_may_follow_two_dashes(daemon):
    rank = waiting_rank("run")
    assert "It waits for rank 1" in run(QREDUCE, "inspect", "--", "example").stdout
    assert 'no group "--json"' in run(QREDUCE, "inspect", "--", "--json").stderr
    assert "required" in run(QREDUCE, "abort", "--").stderr
    assert run(QREDUCE, "abort", "--job", "run", "--", "example").returncode == 0
    assert "QR_ABORTED" in rank.communicate(timeout=10)[1]


def test_a_daemon_that_stops_leaves_the_sockets_of_one_in_a_new_folder(start_daemon, tmp_path):
    old = start_daemon()
    shutil.rmtree(tmp_path / "run")
    new = start_daemon()
    old.terminate()
    assert old.wait(20) == 0
    assert json.loads(run(QREDUCE, "status", "--json").stdout)["pid"] == new.pid
    assert run(EXAMPLE, 0, 1).returncode == 0


def test_status_without_a_daemon_says_what_to_do(tmp_path):
    result = run(QREDUCE, "status", "--runtime-dir", tmp_path)
    assert result.returncode == 1
    assert str(tmp_path) in result.stderr
    assert "qreduce run" in result.stderr


def test_a_second_daemon_leaves_the_first_alone(daemon):
    assert "another qreduced" in run(BIN / "qreduced").stderr
    assert json.loads(run(QREDUCE, "status", "--json").stdout)["pid"] == daemon.pid


def test_a_killed_daemons_folder_can_be_used_again(daemon):
    daemon.kill()
    daemon.wait()
    with subprocess.Popen([BIN / "qreduced", "--log-level", "off"]) as successor:
        wait_until(lambda: run(QREDUCE, "status").returncode == 0)
        successor.terminate()
    assert successor.returncode == 0


def test_abort_takes_only_the_group_that_is_meant(daemon):
    first, second = waiting_rank("one"), waiting_rank("two\n\x1b[2J")
    name = groups()[0]["name"]
    table = run(QREDUCE, "groups").stdout
    assert len(table.splitlines()) == 3
    assert "\x1b" not in table

    assert "choose one" in run(QREDUCE, "abort", name).stderr
    assert "no group" in run(QREDUCE, "abort", "other").stderr
    assert run(QREDUCE, "abort", name, "--job", "one", "--reason", "stuck").returncode == 0
    assert "stuck" in first.communicate(timeout=10)[1]
    assert second.poll() is None
    aborted = json.loads(run(QREDUCE, "abort", "--id", 2, "--json").stdout)
    assert aborted["failure"]["status"] == "QR_ABORTED"
    second.communicate(timeout=10)
    assert second.returncode != 0


def test_the_c_example_sums(daemon):
    ranks = [
        subprocess.Popen([EXAMPLE, str(r), "3"], stdout=subprocess.PIPE, text=True)
        for r in range(3)
    ]
    for number, rank in enumerate(ranks):
        assert rank.communicate(timeout=30)[0] == f"rank {number}: the sum is 6\n"
