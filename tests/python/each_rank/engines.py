"""What the jobs for vLLM and SGLang share. Their arguments are "real" or "stand-in", and a case."""

import logging
import os
import sys
import time
import traceback
from importlib import import_module
from types import ModuleType

import pytest
import torch
import torch.distributed as dist
from place import DEVICE, ON_GPU, RANK, WORLD, same, starve_other_threads, total, values

import qreduce

IS_REAL = sys.argv[1] == "real"
EVERYONE = [list(range(WORLD))]
SIZES = [3 + 2 * rank for rank in range(WORLD)]
HIDDEN = 512
BF16 = {"dtype": torch.bfloat16}
failed = []


def module(name, **members):
    """Makes or changes a module. Beside a real engine, the packages above it are the engine's."""
    if name not in sys.modules:
        parent, _, own = name.rpartition(".")
        above = parent and (import_module(parent) if IS_REAL else module(parent))
        sys.modules[name] = ModuleType(name)
        if above:
            setattr(above, own, sys.modules[name])
    vars(sys.modules[name]).update(members)
    return sys.modules[name]


def passed(what):
    print(f"passed: {what}", flush=True)


def check(what, comm, call, inputs, expect, capture, compare=same):
    """Runs `call` eagerly, and on a GPU in a graph too. `inputs` and `expect` take a seed."""
    before = comm.info.calls
    compare(call(*inputs(0)), expect(0))
    comm.synchronize()
    assert comm.info.calls > before, f"{what} did not reach qreduce"
    if ON_GPU:
        graph, held = torch.cuda.CUDAGraph(), inputs(0)
        with capture() as context, torch.cuda.graph(graph, stream=context.stream):
            results = call(*held)
        for seed in (1, 2):
            for target, source in zip(held, inputs(seed), strict=True):
                target.copy_(source)
            graph.replay()
            compare(results, expect(seed))
    passed(what + ", eager and in a graph" * ON_GPU)


def own_rows(whole):
    return whole.split(SIZES)[RANK]


def all_rows(seed):
    return torch.cat([values(n, 8, rank=rank, seed=seed) for rank, n in enumerate(SIZES)])


def norm_inputs(seed, tokens=4):
    """The partial sums, the residual and the weight."""
    shared = {"rank": WORLD, "seed": seed, **BF16}
    partial = values(tokens, HIDDEN, seed=seed, **BF16)
    return partial, values(tokens, HIDDEN, **shared), values(HIDDEN, **shared) / 8


def normed(seed, offset=0, tokens=4):
    """In float64, with the residual."""
    _, residual, weight = norm_inputs(seed, tokens)
    sums = total(tokens, HIDDEN, seed=seed, **BF16) + residual
    scale = (sums.double().square().mean(-1, keepdim=True) + 1e-6).rsqrt()
    return sums.double() * scale * (weight.double() + offset), sums


def same_norm(found, expected):
    torch.testing.assert_close(found[0].double(), expected[0], rtol=2**-7, atol=1e-6)
    same(found[1], expected[1])


def error_of(found, exact):
    return float((found.double() - exact.double()).norm() / exact.double().norm())


def check_feedback(fuse, forward_pass):
    """Within one pass, the errors of 16 lossy sums must cancel in the residual."""

    def run():
        residual, weight = torch.zeros(64, HIDDEN, device=DEVICE), values(HIDDEN)
        for layer in range(16):
            _, residual = fuse(values(64, HIDDEN, seed=layer), residual, weight)
        return residual

    exact = sum(total(64, HIDDEN, seed=layer) for layer in range(16))
    first, second = forward_pass(run), forward_pass(run)
    same(first, second)
    once = forward_pass(lambda: fuse(values(64, HIDDEN), 0 * exact, values(HIDDEN))[1])
    assert 0 < error_of(first, exact) < 0.5 * error_of(once, total(64, HIDDEN))
    passed("a codec with feedback for prefill")


def lose_a_worker(group, hand_out):
    """Rank 1 exits while the others wait for it, on a GPU in a replay. No tokens may follow."""
    held = values(4)
    if ON_GPU:
        graph = torch.cuda.CUDAGraph()
        with group.graph_capture() as context, torch.cuda.graph(graph, stream=context.stream):
            group.all_reduce(held)
        torch.cuda.synchronize()
    dist.barrier()
    if RANK == 1:
        time.sleep(0.2)
        os._exit(len(failed))
    if not ON_GPU:
        with pytest.raises(qreduce.PeerLostError, match="rank 1"):
            group.all_reduce(held)
    else:
        graph.replay()
        torch.cuda.synchronize()
    with pytest.raises(qreduce.PeerLostError, match="rank 1"):
        hand_out()
    passed("a dead worker is named")
    os._exit(len(failed))


def run_cases(cases):
    logging.basicConfig(level=logging.INFO, format="%(levelname)s %(message)s")
    if sys.argv[2:] == ["leaves_all"]:
        starve_other_threads()
    dist.init_process_group("gloo")
    for case in sys.argv[2:]:
        try:
            cases[case]()
        except Exception:
            failed.append(case)
            print(f"failed: {case}", traceback.format_exc(), sep="\n", flush=True)
    sys.exit(len(failed))
