"""Hosts in network namespaces, each with its own name and daemon, on one bridge."""

import os
import subprocess
from contextlib import ExitStack, contextmanager

from harness import BIN, run, wait_until

SUBNET = "10.77.0"
# Stands in for ssh.
AGENT = """#!/bin/sh
while [ "${{1#-}}" != "$1" ]; do shift; done
number=${{1##*.}}; shift
export QREDUCE_RUNTIME_DIR={folder}/$number
exec ip netns exec {prefix}$number unshare --uts sh -c "hostname host$number; $*"
"""


def ip(words):
    subprocess.run(["ip", *words.split()], check=True, capture_output=True)


class Hosts:
    def __init__(self, prefix, agent):
        self.prefix, self.agent = prefix, agent

    def mpirun(self, ranks, *arguments):
        """The command for so many ranks on each host."""
        slots = ",".join(f"{SUBNET}.{n}:{count}" for n, count in enumerate(ranks, 1))
        return [
            *("ip", "netns", "exec", f"{self.prefix}0", "mpirun", "-H", slots, "-np", sum(ranks)),
            *("--mca", "plm_rsh_agent", self.agent, "--mca", "plm_rsh_no_tree_spawn", 1),
            *("--mca", "btl", "self,vader,tcp", "--mca", "mpi_yield_when_idle", 1),
            *arguments,
        ]

    def traffic(self, number):
        """The bytes that this host has sent and received."""
        files = [f"/sys/class/net/eth0/statistics/{way}_bytes" for way in ("tx", "rx")]
        shown = run("ip", "netns", "exec", f"{self.prefix}{number}", "cat", *files)
        return [int(word) for word in shown.stdout.split()]


@contextmanager
def make_hosts(count, folder):
    prefix = f"qreduce-{os.getpid()}-"
    switch = f"-n {prefix}0"
    with ExitStack() as stack:
        for number in range(count + 1):
            ip(f"netns add {prefix}{number}")
            stack.callback(ip, f"netns delete {prefix}{number}")
            ip(f"-n {prefix}{number} link set lo up")
        ip(f"{switch} link add eth0 up type bridge")
        ip(f"{switch} address add {SUBNET}.254/24 dev eth0")
        for number in range(1, count + 1):
            host = f"{prefix}{number}"
            ip(f"{switch} link add port{number} type veth peer name eth0 netns {host}")
            ip(f"{switch} link set port{number} master eth0 up")
            ip(f"-n {host} address add {SUBNET}.{number}/24 dev eth0")
            ip(f"-n {host} link set eth0 up")
            runtime = folder / str(number)
            command = [BIN / "qreduced", "--log-level", "off", "--runtime-dir", runtime]
            daemon = stack.enter_context(subprocess.Popen(["ip", "netns", "exec", host, *command]))
            stack.callback(daemon.terminate)
            wait_until((runtime / "attach.sock").exists)
        agent = folder / "agent"
        agent.write_text(AGENT.format(folder=folder, prefix=prefix))
        agent.chmod(0o755)
        yield Hosts(prefix, agent)
