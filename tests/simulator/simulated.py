"""Runs commands on a simulated node."""

import os

import tomllib
from harness import ROOT, run

RUN = ROOT / "tests/simulator/run"
MACHINES = ROOT / "tests/simulator/machines"


def machine_with(tmp_path, name, old, new):
    text = (MACHINES / f"{name}.toml").read_text()
    assert old in text
    (tmp_path / "machine.toml").write_text(text.replace(old, new))
    return tmp_path / "machine.toml"


def with_short_steps(tmp_path, machine, world):
    """An environment in which calls take many steps, and a ring stays in the simulated cache."""
    node = tomllib.loads((MACHINES / f"{machine}.toml").read_text())
    (tmp_path / "tuning.toml").write_text(f"""
        format = 1
        [[setting]]
        backend = "{node["vendor"]}"
        model = "Simulated {node["model"]}"
        executor = "inline"
        link = "peer"
        world = {world}
        ranks_per_gpu = 1
        blocks = 8
        direct_blocks = 8
        share_bytes = 8192
        one_shot_words_max_bytes = 8192
        two_shot_words_max_bytes = 65536
        one_shot_tiles_max_bytes = 131072
        direct_min_bytes = 65536
        codec_min_bytes = 65536
    """)
    return os.environ | {"QREDUCE_TUNING_FILE": str(tmp_path / "tuning.toml")}


def simulate(machine, *command, options=(), **more):
    return run(RUN, *options, machine, "--", *command, **more)


def must_simulate(machine, *command, **more):
    result = simulate(machine, *command, **more)
    assert result.returncode == 0, result.stdout[-4000:] + result.stderr[-8000:]
    return result


def bench(world, size_bytes, *flags, calls=1):
    """A command that makes that many calls, and two more."""
    sizes = ("-b", size_bytes, "-e", size_bytes, "-n", 1, "-w", 0, "-r", calls)
    return ("mpirun", "-np", world, "qreduce-bench", "--no-peers", *sizes, *flags)
