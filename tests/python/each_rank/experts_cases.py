"""Dispatch and combine from Python, against every expert's work done in one process."""

import re

import numpy as np
import pytest
import torch
from place import DEVICE, ON_GPU, RANK, WORLD, same, values
from torch._inductor.utils import run_and_get_code

import qreduce

LOCAL, TOP_K, HIDDEN, TOKENS = 2, 3, 128, 6
SHAPE = {"num_experts": LOCAL * WORLD, "max_tokens": TOKENS, "hidden": HIDDEN, "top_k": TOP_K}
FACTORS = values(LOCAL * WORLD, HIDDEN, rank=0, seed=9)
OWN = slice(RANK * LOCAL, (RANK + 1) * LOCAL)


@pytest.fixture(scope="module")
def comm():
    with qreduce.Communicator("experts", timeout=30 if ON_GPU else 120) as joined:
        yield joined
        joined.synchronize()


@pytest.fixture(scope="module")
def moe(comm):
    return comm.experts(**SHAPE, dtype=torch.float32)


def batch(rank=RANK, seed=0):
    """Rank 1 has no tokens. Some ids are -1, and some repeat."""
    tokens = 0 if rank == 1 else TOKENS - rank
    generator = torch.Generator().manual_seed(10 * seed + rank)
    ids = torch.randint(-1, LOCAL * WORLD, (tokens, TOP_K), generator=generator).to(DEVICE)
    x = values(tokens, HIDDEN, rank=rank, seed=seed)
    return x, ids, values(tokens, TOP_K, rank=rank, seed=seed + 50)


def reference(x, ids, weights, factors):
    y = torch.zeros_like(x)
    for k in range(TOP_K):
        y = y + (weights[:, k, None] * (x * factors[ids[:, k]])) * (ids[:, k, None] >= 0)
    return y


def layer(moe, x, ids, weights, factors):
    rows, _, route = moe.dispatch(x, ids)
    return moe.combine(rows * factors[:, None], route, weights)


def in_halves(moe, x, ids, weights, factors):
    finish = moe.start_dispatch(x, ids)
    factors = factors[:, None] + 0
    rows, _, route = finish()
    return moe.start_combine(rows * factors, route, weights)()


def test_rows_are_grouped_by_expert_in_the_order_of_ranks_and_tokens(moe):
    rows, counts, _ = moe.dispatch(*batch()[:2])
    for expert in range(LOCAL):
        every = [batch(rank) for rank in range(WORLD)]
        wanted = torch.cat([x[(ids == OWN.start + expert).any(1)] for x, ids, _ in every])
        same(rows[expert, : counts[expert]], wanted)


@pytest.mark.parametrize("form", [layer, in_halves])
@pytest.mark.parametrize("compiler", [None, "aot_eager", "inductor"])
def test_results_and_gradients(moe, form, compiler):
    if compiler == "inductor" and form is layer:
        pytest.skip("one slow compilation is enough")
    run = torch.compile(form, fullgraph=True, backend=compiler) if compiler else form
    x, ids, weights = batch()
    leaves = [one.clone().requires_grad_() for one in (x, weights, FACTORS[OWN])]
    y = run(moe, leaves[0], ids, *leaves[1:])
    same(y, reference(x, ids, weights, FACTORS))
    y.square().sum().backward()

    factors, wanted = FACTORS.clone().requires_grad_(), []
    for rank in range(WORLD):
        x, ids, weights = batch(rank)
        reference(
            x.requires_grad_(), ids, weights.requires_grad_(), factors
        ).square().sum().backward()
        wanted = [x.grad, weights.grad] if rank == RANK else wanted
    for leaf, gradient in zip(leaves, [*wanted, factors.grad[OWN]], strict=True):
        torch.testing.assert_close(leaf.grad, gradient, rtol=1e-4, atol=1)


def test_inductor_keeps_calls_in_order_though_another_would_save_memory(moe):
    def interleaved(x, ids, weights):
        started = [moe.dispatch(x * factor, ids) for factor in (1, 2)]
        return [moe.combine(rows, route, weights) for rows, _, route in started]

    with torch.no_grad():
        compiled = torch.compile(interleaved, fullgraph=True)
        _, (code,) = run_and_get_code(compiled, *batch())
    calls = re.findall(r"= torch.ops.qreduce.(\w+)", code)
    assert calls == ["dispatch", "dispatch", "combine", "combine"]


def test_fp8_codecs_and_strided_bfloat16(comm):
    moe = comm.experts(**SHAPE, dtype=torch.bfloat16)
    x, ids, weights = batch()
    x = x.bfloat16().repeat(1, 2)[:, :HIDDEN]
    exact, _, route = moe.dispatch(x, ids.int())
    (codes, scales), _, _ = moe.dispatch(x, ids, fp8=True)
    assert codes.dtype == torch.float8_e4m3fn
    assert (codes.float() * scales - exact).norm() <= 0.04 * exact.float().norm()
    y = moe.combine(exact, route, weights.bfloat16()).float()
    coded, _, route = moe.dispatch(x, ids, codec="q8")
    assert (moe.combine(coded, route, weights, codec="q8") - y).norm() <= 0.02 * y.norm()


def test_a_graph_replays_with_new_routing(comm, moe):
    if not ON_GPU or comm.info.executor != "inline":
        pytest.skip("this needs a GPU's inline executor")
    inputs, graph = batch(), torch.cuda.CUDAGraph()
    with torch.inference_mode(), torch.cuda.graph(graph):
        y = layer(moe, *inputs, FACTORS[OWN])
    for seed in (1, 2):
        for held, new in zip(inputs, batch(seed=seed), strict=True):
            held.copy_(new)
        graph.replay()
        same(y, reference(*inputs, FACTORS))


@pytest.mark.skipif(ON_GPU, reason="NumPy is for the CPU")
def test_numpy(comm):
    moe = comm.experts(**SHAPE, dtype=np.float32)
    y = layer(moe, *(one.numpy() for one in (*batch(), FACTORS[OWN])))
    same(torch.from_numpy(y), reference(*batch(), FACTORS))


def test_bad_arguments_name_their_cause(comm, moe):
    x, ids, _ = batch(0)
    with pytest.raises(qreduce.InvalidArgumentError, match=r"x has the shape \(6, 5\)"):
        moe.dispatch(x[:, :5], ids)
    with pytest.raises(qreduce.InvalidArgumentError, match="int32 or int64"):
        moe.dispatch(x, ids.float())
    with pytest.raises(qreduce.InvalidArgumentError, match="equally"):
        comm.experts(**SHAPE | {"num_experts": WORLD + 1}, dtype="float16")
    same(layer(moe, *batch(), FACTORS[OWN]), reference(*batch(), FACTORS))
