"""Runs PyTorch's own backend tests on qreduce and on Gloo, on the CPU, and compares the outcomes.

    qreduce run -- python tests/python/pytorch_suite.py

It fails unless qreduce passes every test that Gloo passes. PyTorch's tests need expecttest.
"""

import argparse
import collections
import multiprocessing
import multiprocessing.connection
import os
import re
import sys
import tempfile
import time
import unittest
from pathlib import Path

# One of each family. Tests that race a clock are left out, since CI's cores may be busy.
QUICK = (
    r"^(?!.*(timeout|monitored|_barrier|_(min|max|product)|_(full_)?group(_|$)(?!sum)|cuda|nccl))"
    r"|test_(barrier_full_group|destroy_group|all_gather_group|scatter_group|gather_group)$"
)
LIMIT_SECONDS = 300
PASSED, WORDING, SKIPPED, FAILED = (
    "passed",
    "passed but for an error's wording",
    "skipped",
    "failed",
)


class LikeGloo(str):
    """A backend's name that also takes the branches which tests keep for Gloo."""

    __hash__ = str.__hash__

    def __eq__(self, other):
        return other in ("gloo", str(self))

    def __ne__(self, other):
        return not self == other


def load(world):
    """Imports once, for the ranks to inherit. Every decorator then decides as it does for Gloo."""
    global dist, suite, common, Case
    os.environ |= {"BACKEND": "gloo", "WORLD_SIZE": str(world), "INIT_METHOD": "file://"}
    os.environ |= {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    import torch._dynamo  # noqa: F401
    import torch.distributed as dist
    from torch.testing._internal import common_distributed as common
    from torch.testing._internal import common_utils
    from torch.testing._internal.distributed import distributed_test as suite

    import qreduce.torch  # noqa: F401

    class Case(suite.TestDistBackend, suite.DistributedTest._DistTestBase):
        pass

    common_utils.SEED = 1234
    # Ten seconds are too few for busy cores.
    suite.Barrier.sync.__func__.__defaults__ = (None, LIMIT_SECONDS)
    for name, backends in vars(suite).items():
        if name.endswith("PROFILING_SUPPORTED_BACKENDS"):
            backends.append("qreduce")
    for backends in common.DistTestCases.backend_feature.values():
        if "gloo" in backends:
            backends.add("qreduce")
    return unittest.TestLoader().getTestCaseNames(Case)


def run_rank(name, backend, any_wording, rank, folder):
    with open(folder / f"log{rank}", "w") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    suite.INIT_METHOD = f"file://{folder}/second_store"
    os.environ |= {"TEMP_DIR": str(folder), "INIT_METHOD": suite.INIT_METHOD, "BACKEND": backend}
    suite.BACKEND = LikeGloo(backend)
    if any_wording:
        Case.assertRaisesRegex = lambda self, kind, _, *rest: self.assertRaises(kind, *rest)
    run_test = Case.run_test

    def run_on_the_backend(self, *arguments):
        assert dist.group.WORLD.name() == backend
        run_test(self, *arguments)

    Case.run_test = run_on_the_backend
    _unread, pipe = multiprocessing.Pipe()
    Case._run(rank, name, str(folder / "store"), pipe)


class Run:
    """One test on one backend."""

    def __init__(self, name, backend, any_wording=False):
        self.name, self.backend, self.any_wording = name, backend, any_wording
        self._folder = tempfile.TemporaryDirectory()
        folder = Path(self._folder.name)
        for part in ("barrier", "test_dir"):
            (folder / part).mkdir()
        self._deadline = time.monotonic() + LIMIT_SECONDS
        self.ranks = [
            multiprocessing.get_context("fork").Process(
                target=run_rank, args=(name, backend, any_wording, rank, folder)
            )
            for rank in range(int(os.environ["WORLD_SIZE"]))
        ]
        for rank in self.ranks:
            rank.start()

    def outcome(self):
        """None while it runs."""
        codes = {rank.exitcode for rank in self.ranks}
        skips = {skip.exit_code for skip in common.TEST_SKIPS.values()}
        if codes - skips - {0, None} or time.monotonic() > self._deadline:
            return FAILED
        if codes & skips:
            return SKIPPED
        return None if None in codes else WORDING if self.any_wording else PASSED

    def close(self):
        """Returns the ranks' output."""
        for rank in self.ranks:
            rank.kill()
            rank.join()
        with self._folder as folder:
            logs = sorted(Path(folder).glob("log*"))
            return "".join(f"-- {log.name}\n{log.read_text()[-3000:]}" for log in logs)


def run_all(names, jobs, always_gloo):
    """Each test's outcome and output on each backend."""
    results = collections.defaultdict(dict)
    waiting, running = collections.deque((name, "qreduce") for name in names), []
    while waiting or running:
        while waiting and len(running) < jobs:
            running.append(Run(*waiting.popleft()))
        alive = [rank.sentinel for run in running for rank in run.ranks if rank.is_alive()]
        multiprocessing.connection.wait(alive, 0.2)
        for run in [run for run in running if run.outcome()]:
            running.remove(run)
            outcome, output = run.outcome(), run.close()
            results[run.name][run.backend] = outcome, output
            if run.backend == "gloo":
                continue
            if outcome == FAILED and not run.any_wording and " does not match " in output:
                waiting.appendleft((run.name, "qreduce", True))
            elif always_gloo or outcome in (FAILED, SKIPPED):
                waiting.appendleft((run.name, "gloo"))
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="a part; Gloo only where it matters")
    parser.add_argument("-k", metavar="PATTERN", default="", help="only tests whose name has this")
    parser.add_argument("--world", type=int, default=3, help="ranks")
    parser.add_argument("--jobs", type=int, default=3, help="tests at a time")
    args = parser.parse_args()
    names = [name for name in load(args.world) if re.search(args.k, name)]
    names = [name for name in names if not args.quick or re.search(QUICK, name)]
    # What a decorator has skipped is skipped for both, and needs no ranks.
    to_run = [name for name in names if not hasattr(getattr(Case, name), "__unittest_skip__")]
    results = run_all(to_run, args.jobs, not args.quick)

    counts, worse = collections.defaultdict(collections.Counter), []
    for name, by_backend in results.items():
        for backend, (outcome, _) in by_backend.items():
            counts[backend][outcome] += 1
        (ours, output), (gloos, _) = by_backend["qreduce"], by_backend.get("gloo", (PASSED, ""))
        if gloos == PASSED and ours not in (PASSED, WORDING):
            worse.append(name)
            print(output)
        if ours != gloos or ours == FAILED:
            print(f"{name}: qreduce {ours}, Gloo {gloos}")
    print(f"{len(names)} tests, of which PyTorch skips {len(names) - len(to_run)} for Gloo")
    for backend, outcomes in counts.items():
        print(f"{backend}: " + ", ".join(f"{n} {outcome}" for outcome, n in outcomes.most_common()))
    if worse or not counts["qreduce"][PASSED]:
        sys.exit(f"Gloo passes these, and qreduce does not: {worse}" if worse else "None passed")


if __name__ == "__main__":
    main()
