"""At each limit the daemon refuses the one who asks, names the limit, and serves the others."""

import os
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
from clients import Rank, call, free_address, group, scrape
from harness import BIN, must_run, run, wait_until

QREDUCE = BIN / "qreduce"
UID = os.getuid()
# The limit on threads spares root, and counts all of a user's processes.
OWNER = 54323 if UID == 0 else None
MIB = 1 << 20
needs_root = pytest.mark.skipif(UID != 0, reason="this needs root")


class Daemon(subprocess.Popen):
    def __init__(self, folder, *limits):
        if OWNER:
            os.chown(folder, OWNER, -1)
        self.address, self.log = free_address(), folder / "log"
        (folder / "q.toml").write_text(f"metrics.listen = '{self.address}'")
        program = shutil.copy(BIN / "qreduced", folder)
        command = ["prlimit", *limits, program, "--config", folder / "q.toml", "--no-tuning-file"]
        with self.log.open("w") as log:
            super().__init__(command, user=OWNER, stderr=log)
        wait_until(lambda: (folder / "attach.sock").exists() or self.poll() is not None)

    def __exit__(self, *failure):
        self.terminate()
        super().__exit__(*failure)

    def usage(self, resource):
        status = Path(f"/proc/{self.pid}/status").read_text()
        fields = dict(line.split()[:2] for line in status.splitlines() if len(line.split()) > 1)
        return {
            "nproc": int(fields["Threads:"]),
            "nofile": len(os.listdir(f"/proc/{self.pid}/fd")),
            "as": int(fields["VmSize:"]) * 1024,
            "data": int(fields["VmData:"]) * 1024,
        }[resource]

    def limit(self, resource, value):
        """Sets the soft limit, or with None lifts it to the hard one."""
        prlimit = ("prlimit", f"--pid={self.pid}")
        if value is None:
            hard = (f"--{resource}", "--output=HARD", "--noheadings", "--raw")
            value = must_run(*prlimit, *hard, user=OWNER).stdout.strip()
        must_run(*prlimit, f"--{resource}={value}:", user=OWNER)


def join_until_refused(stack):
    for number in range(60):
        rank = stack.enter_context(Rank(f"more{number}", 0, 1, UID))
        if (answer := rank.answer()) != "ok":
            return answer
    return "nobody was refused"


@pytest.mark.parametrize(
    ("resource", "flag", "room"),
    [
        *(pytest.param("nproc", "-u", room, marks=needs_root) for room in (0, 1, 2, 3, 9, 16)),
        *(("nofile", "-n", room) for room in (0, 1, 3, 12, 25)),
        *(("as", "-v", room * MIB) for room in (0, 20, 70)),
        *(("data", "-d", room * MIB) for room in (0, 20, 70)),
    ],
)
@pytest.mark.parametrize("has_served_grpc", [False, True])
def test_at_a_limit(shared_folder, monkeypatch, resource, flag, room, has_served_grpc):
    monkeypatch.setenv("QREDUCE_EXECUTOR", "daemon")
    with Daemon(shared_folder) as daemon, group("first", 2, UID) as first:
        if has_served_grpc:
            must_run(QREDUCE, "status")
        daemon.limit(resource, daemon.usage(resource) + room)
        with ExitStack() as stack:
            assert f"ulimit {flag}" in join_until_refused(stack)
            for command in ("status", "groups", "inspect", "topology", "reload"):
                result = run(QREDUCE, command)
                assert result.returncode == 0 or f"ulimit {flag}" in result.stderr
            assert call(first, "5000") == ["ok", "ok"]
        assert f"ulimit {flag}" in daemon.log.read_text()

        daemon.limit(resource, None)
        must_run(QREDUCE, "status")
        assert scrape(daemon.address)["qreduce_draining"] == 0
        with group("last", 2, UID) as last:
            assert call(first + last, "8") == ["ok"] * 4
    assert daemon.returncode == 0


@pytest.mark.parametrize(
    ("flag", "limits"),
    [
        pytest.param("-u", [f"--nproc={n}" for n in (1, 2, 4, 6, 8, 12, 24, 64)], marks=needs_root),
        ("-n", [f"--nofile={n}" for n in (5, 7, 9, 12, 16, 24, 64)]),
        ("-v", [f"--as={n * MIB}" for n in (64, 80, 100, 130, 200, 400)]),
        ("-d", [f"--data={n * MIB}" for n in (4, 8, 20, 40, 60, 90, 200)]),
        ("-f", [f"--fsize={n}" for n in (4096, MIB, 1024 * MIB)]),
    ],
)
def test_a_daemon_that_starts_under_a_limit_serves_or_names_it(shared_folder, flag, limits):
    answers = []
    for limit in limits:
        with Daemon(shared_folder, limit) as daemon:
            if daemon.poll() is not None:
                assert daemon.returncode == 1, limit
                answers.append(daemon.log.read_text())
                continue
            with Rank("g", 0, 1, UID) as rank:
                answers += [run(QREDUCE, "status").stderr or "ok", rank.answer()]
        assert daemon.returncode in (0, 1), limit
    assert [answer for answer in answers if answer != "ok" and f"ulimit {flag}" not in answer] == []
    assert answers[-2:] == ["ok", "ok"] != answers[:2]


def test_limits_that_it_need_not_meet_do_not_matter(shared_folder):
    unused = ("sigpending", "memlock", "msgqueue", "locks", "core", "nice", "rtprio", "rss")
    limits = (f"--stack={MIB // 8}", *(f"--{resource}=0" for resource in unused))
    with Daemon(shared_folder, *limits) as daemon, group("g", 2, UID) as ranks:
        must_run(QREDUCE, "inspect")
        assert call(ranks, "5000") == ["ok", "ok"]
    assert daemon.returncode == 0


def test_the_soft_limit_on_cpu_time_is_logged(shared_folder):
    with Daemon(shared_folder) as daemon, group("g", 2, UID) as ranks:
        daemon.limit("cpu", 0)
        wait_until(lambda: must_run(QREDUCE, "status") and "ulimit -t" in daemon.log.read_text())
        assert call(ranks, "8") == ["ok", "ok"]


@needs_root
def test_the_command_names_its_own_limit_on_threads(shared_folder):
    command = shutil.copy(QREDUCE, shared_folder)
    with Daemon(shared_folder):
        limits = [("prlimit", f"--nproc={n}") for n in (*range(1, 10), 200)]
        results = [run(*limit, command, "status", user=OWNER + 1) for limit in limits]
    assert (results[0].returncode, results[-1].returncode) == (1, 0)
    assert all(result.returncode == 0 or "ulimit -u" in result.stderr for result in results)
