import os
import signal

import pytest
from clients import free_address, group, scrape, taken_address
from harness import BIN, ROOT, run, wait_until

UID = os.getuid()
SAMPLE = ROOT / "deploy/qreduced.toml"


def check(tmp_path, content):
    (tmp_path / "q.toml").write_bytes(content)
    return run(BIN / "qreduced", "--check-config", tmp_path / "q.toml")


@pytest.mark.parametrize(
    "saved",
    [lambda text: text, lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"), lambda _: b""],
)
def test_the_sample_is_valid_however_it_is_saved(tmp_path, saved):
    assert check(tmp_path, saved(SAMPLE.read_bytes())).returncode == 0


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        ("\n\nlog-level = 'info'", 3, "log_level, tuning_file"),
        ("[quota]\ngroups = 3\ngrups = 4", 3, '"grups"'),
        ("[quota]\nmemory_mib = '4G'", 2, "whole number"),
        ("[quota]\ngroups = -1", 2, "from 1"),
        ("quota = 5", 1, "section"),
        ("log_level = 'loud'", 1, "debug, info"),
        ("[metrics]\nlisten = '9464'", 2, "127.0.0.1:9464"),
        ("[metrics]\nlisten = '[::1]:9464'", 2, "IPv4"),
        ("[users.first.last]\ngroups = 1", 1, "needs quotes"),
        ("\n[users.no-such-user]", 2, "no user"),
        ("[users.0]\n[users.root]", 2, "two sections"),
        ("format = 2\nnew_key = 1", 1, "reads format 1"),
        ("tuning_file = 'missing.toml'", 1, "missing.toml"),
        ("\nlog_level = info", 2, "TOML"),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, content, line, cause):
    result = check(tmp_path, content.encode())
    assert result.returncode == 1
    assert all(words in result.stderr for words in ("q.toml", f"line {line}", cause))


def test_a_reload_takes_all_of_a_file_or_none(tmp_path, start_daemon):
    config, log, address = tmp_path / "q.toml", tmp_path / "log", free_address()
    config.write_text("")
    daemon = start_daemon("--config", config)

    def reload(content, event):
        before = log.read_text().count(event)
        config.write_text(content)
        daemon.send_signal(signal.SIGHUP)
        wait_until(lambda: log.read_text().count(event) > before)

    with pytest.raises(OSError):
        scrape(address)
    reload(f"quota.groups = 1\nmetrics.listen = '{address}'", "event=configured")
    reload("quota.groups = 5\nnonsense = 1", "event=kept_old_config")
    with taken_address() as taken:
        reload(f"quota.groups = 5\nmetrics.listen = '{taken}'", "event=kept_old_config")
    with group("first", 1, UID), group("second", 1, UID, "groups = 1"):
        assert scrape(address)[f'qreduce_refusals_total{{uid="{UID}",quota="groups"}}'] == 1
    wait_until(lambda: f"event=past_quota uid={UID} quota=groups" in log.read_text())


def test_the_reload_command_fails_if_the_daemon_keeps_its_settings(tmp_path, start_daemon):
    (config := tmp_path / "q.toml").write_text("")
    start_daemon("--config", config)
    with taken_address() as address:
        config.write_text(f"metrics.listen = '{address}'")
        refused = run(BIN / "qreduce", "reload")
        assert (refused.returncode, address in refused.stderr) == (1, True)
    assert run(BIN / "qreduce", "reload").returncode == 0
    assert scrape(address)["qreduce_draining"] == 0


def test_a_taken_port_does_not_keep_the_daemon_from_starting(tmp_path, start_daemon):
    with taken_address() as address:
        (tmp_path / "q.toml").write_text(f"metrics.listen = '{address}'")
        daemon = start_daemon("--config", tmp_path / "q.toml")
        wait_until(lambda: "event=no_metrics" in (tmp_path / "log").read_text())
    daemon.send_signal(signal.SIGHUP)
    wait_until(lambda: f"metrics={address}" in (tmp_path / "log").read_text())
