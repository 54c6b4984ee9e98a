import json
import os
import re
import subprocess
import time

import pytest
from clients import Rank, call, free_address, group, scrape
from harness import BIN, must_run, run, wait_until

QREDUCE = BIN / "qreduce"
UID = os.getuid()


def is_rank_1_late():
    return "It waits for rank 1" in must_run(QREDUCE, "inspect").stdout


def test_top_and_inspect_name_the_rank_that_is_late(daemon):
    with group("stuck\x1b[2J", 3, UID) as ranks:
        for line in ("8", "8", "5000 2"):
            call(ranks, line)
        assert "No rank waits" in must_run(QREDUCE, "inspect").stdout
        for rank in (ranks[0], ranks[2]):
            rank.send("77")
        wait_until(is_rank_1_late)
        _, row = must_run(QREDUCE, "top", "-d", 0.3).stdout.splitlines()
        report = must_run(QREDUCE, "inspect", "1").stdout
        (shown,) = json.loads(must_run(QREDUCE, "inspect", "--json").stdout)["groups"]
        ranks[1].send("77")
    assert row.endswith("rank 1")
    assert "It waits for rank 1 to make call 4: all-reduce of 77 f32, sum." in report
    assert (
        report.count("1-2: all-reduce of 8 f32, sum\n    3: all-reduce of 5000 f32, sum, q8") == 3
    )
    assert shown["awaited_ranks"] == [1]
    assert "\x1b" not in row + report


def test_groups_and_top_count_the_quantized_calls(daemon, monkeypatch):
    monkeypatch.setenv("QREDUCE_CODEC", "q3")
    with group("g", 2, UID) as ranks:
        for line in ("5000", "5000 2", "5000", "5000 2", "5000"):
            call(ranks, line)
        listed = must_run(QREDUCE, "groups").stdout
        top = must_run(QREDUCE, "top", "-d", 0.1).stdout
        (shown,) = json.loads(must_run(QREDUCE, "groups", "--json").stdout)["groups"]
    for heading, row, *_ in (listed.splitlines(), top.splitlines()):
        assert row[heading.index("QUANTIZED") :].split()[0] == "2"
    assert "QREDUCE_CODEC_MIN_BYTES" in listed
    assert [rank["quantized_calls"] for rank in shown["ranks"]] == ["2", "2"]


def test_inspect_names_the_rank_that_never_joined(daemon):
    with Rank("g", 0, 2, UID):
        wait_until(lambda: "waits for rank 1 to join" in must_run(QREDUCE, "inspect").stdout)
        must_run(QREDUCE, "abort", "g")


def test_a_name_that_is_another_groups_id_is_not_guessed_at(daemon):
    with group("first", 1, UID) as first, group("1", 1, UID) as second:
        assert "--id" in run(QREDUCE, "abort", "1").stderr
        assert "UTF-8" in run(QREDUCE, "abort", "first", "--reason", "caf\udce9").stderr
        assert call(first + second, "8") == ["ok"] * 2


def test_metrics_count_calls_waits_and_failures(tmp_path, start_daemon):
    address, user = free_address(), f'{{uid="{UID}"}}'
    (tmp_path / "q.toml").write_text(f"metrics.listen = '{address}'")
    start_daemon("--config", tmp_path / "q.toml", "--journal")
    with group('secret"\nevent=forged', 2, UID) as ranks:
        ranks[0].send("4096 2")
        wait_until(is_rank_1_late)
        time.sleep(0.5)
        call(ranks[1:], "4096 2")
        ranks[0].answer()
        live = scrape(address)
        ranks[1].kill()
    wait_until(lambda: scrape(address)[f"qreduce_groups{user}"] == 0)
    ended = scrape(address)

    first, second = (
        live[f'qreduce_rank_wait_seconds_total{{uid="{UID}",group="1",rank="{r}"}}'] for r in (0, 1)
    )
    assert first > 0.2 > second
    assert live[f"qreduce_memory_bytes{user}"] > ended[f"qreduce_memory_bytes{user}"] == 0
    for metrics in (live, ended):
        assert metrics[f"qreduce_calls_total{user}"] == 2
        assert metrics[f"qreduce_bytes_total{user}"] == 2 * 4096 * 4
        assert metrics[f"qreduce_saved_bytes_total{user}"] == 2 * 4096 * (32 - 8.5) / 8
        assert "secret" not in str(metrics)
    assert ended['qreduce_failures_total{cause="QR_PEER_LOST"}'] == 1

    lines = (tmp_path / "log").read_text().splitlines()
    assert all(re.fullmatch(r'<\d>event=\w+( \w+=("(\\.|[^"])*"|\S+))*', line) for line in lines)
    assert any(re.match("<4>event=failed .* status=QR_PEER_LOST", line) for line in lines)


def test_draining_lets_groups_finish(daemon):
    with group("old", 2, UID) as ranks:
        waiting = subprocess.Popen([QREDUCE, "drain", "--wait"], stdout=subprocess.DEVNULL)
        wait_until(lambda: "draining" in must_run(QREDUCE, "status").stdout)
        with group("new", 1, UID, "draining"):
            assert call(ranks, "8") == ["ok", "ok"]
        assert "--resume" in run(QREDUCE, "doctor").stdout
        assert waiting.poll() is None
    assert waiting.wait(30) == 0
    must_run(QREDUCE, "drain", "--resume")
    with group("new", 1, UID) as ranks:
        assert call(ranks, "8") == ["ok"]


def test_the_doctor_runs_an_all_reduce(daemon):
    report = must_run(QREDUCE, "doctor").stdout
    assert re.search(r"^ok +all-reduce +2 ranks on cpu", report, re.MULTILINE)
    assert all(subject in report for subject in ("versions", "permissions", "driver"))
    broken = run(QREDUCE, "doctor", env=os.environ | {"QREDUCE_CODEC": "q5"})
    assert broken.returncode == 1
    assert re.search(r"FAILED +all-reduce .*QREDUCE_CODEC", broken.stdout)


def test_the_doctor_says_how_to_start_a_daemon(tmp_path):
    result = run(QREDUCE, "doctor", "--runtime-dir", tmp_path)
    assert result.returncode == 1
    assert "systemctl enable --now qreduce.socket" in result.stdout


@pytest.mark.skipif(UID != 0, reason="this needs root")
def test_one_users_quota_leaves_another_alone(shared_folder, start_daemon):
    (shared_folder / "q.toml").write_text("quota.groups = 1\nusers.54322.groups = 2")
    start_daemon("--config", shared_folder / "q.toml")
    with (
        group("g", 2, 54321) as first,
        group("h", 1, 54321, "uid 54321 is groups = 1"),
        group("g", 3, 54322) as second,
        group("h", 1, 54322),
    ):
        assert call(first + second, "8") == ["ok"] * 5
