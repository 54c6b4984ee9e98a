"""Trains a small mixture of experts and then serves it, beside one process that does it all.

qreduce run -- torchrun --nproc-per-node 2 client/examples/mixture.py
"""

import os

import torch
from torch import Tensor

import qreduce

EXPERTS_PER_RANK, TOP_K, HIDDEN, TOKENS, STEPS = 4, 2, 32, 24, 40


def choose(x: Tensor, router: Tensor) -> tuple[Tensor, Tensor]:
    scores, ids = (x @ router).topk(TOP_K)
    return scores.softmax(1), ids


def spread_out(moe: qreduce.Experts, x: Tensor, router: Tensor, own: Tensor) -> Tensor:
    """This rank's tokens, through the experts of all ranks."""
    weights, ids = choose(x, router)
    rows, _, route = moe.dispatch(x, ids)
    y: Tensor = moe.combine((rows @ own).tanh(), route, weights)
    return y


def in_one_process(x: Tensor, router: Tensor, experts: Tensor) -> Tensor:
    weights, ids = choose(x, router)
    return (weights[..., None] * torch.einsum("th,tkhg->tkg", x, experts[ids]).tanh()).sum(1)


def main(comm: qreduce.Communicator) -> None:
    torch.manual_seed(0)
    count = comm.world * EXPERTS_PER_RANK
    moe = comm.experts(
        num_experts=count, max_tokens=TOKENS, hidden=HIDDEN, top_k=TOP_K, dtype=torch.float32
    )
    x = torch.randn(comm.world, TOKENS, HIDDEN)
    target = x.flip(2).tanh()
    whole = [torch.randn(HIDDEN, count) / 4, torch.randn(count, HIDDEN, HIDDEN) / 8]
    parts = [whole[0].clone(), whole[1].chunk(comm.world)[comm.rank].clone()]
    optimizer = torch.optim.SGD([one.requires_grad_() for one in whole + parts], lr=0.005)

    for step in range(STEPS):
        optimizer.zero_grad()
        loss = (spread_out(moe, x[comm.rank], *parts) - target[comm.rank]).square().sum()
        reference = (in_one_process(x.flatten(0, 1), *whole) - target.flatten(0, 1)).square().sum()
        (loss + reference).backward()
        # Every rank has the router. An expert's gradient is already complete where it lives.
        comm.all_reduce(parts[0].grad)
        optimizer.step()
        loss = comm.all_reduce(loss.detach())
        if comm.rank == 0 and step % 13 == 0:
            print(f"step {step}: loss {loss:.2f}; in one process {reference:.2f}")

    with torch.inference_mode():
        batch = x[comm.rank, : 3 * comm.rank]  # ranks may have any number of tokens, or none
        served = spread_out(moe, batch, *parts)
        torch.testing.assert_close(served, in_one_process(batch, *whole), atol=1e-3, rtol=0)
    print(f"rank {comm.rank} served {len(batch)} tokens, as one process does")


if __name__ == "__main__":
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        torch.set_default_device("cuda")
    with qreduce.Communicator("mixture") as joined:
        main(joined)
