"""Sends and receives, by the communicator and by torch.distributed."""

import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from place import DEVICE, ON_GPU, RANK, WORLD, of_all, same, values
from torch.distributed.pipelining import PipelineStage, Schedule1F1B

import qreduce.torch

pytestmark = pytest.mark.filterwarnings("ignore")
NEXT, PREVIOUS = (RANK + 1) % WORLD, (RANK - 1) % WORLD
on_cpu = pytest.mark.skipif(ON_GPU, reason="NCCL has no such thing")


@pytest.fixture(scope="module", autouse=True)
def world():
    dist.init_process_group("qreduce", timeout=timedelta(seconds=60))
    yield
    assert (
        dist.group.WORLD._inner.nccl is None or not dist.group.WORLD._inner.nccl._is_initialized()
    )
    dist.destroy_process_group()


def test_two_ranks_need_no_third():
    """It comes first, before any collective."""
    own = values(1000, 3)
    if RANK == 0:
        dist.send(own.T, 1)
    if RANK == 1:
        dist.recv(own.T, 0)
        same(own, values(1000, 3, rank=0))


@pytest.fixture
def comm():
    """Fails unless qreduce had a part in the test."""
    comm = dist.group.WORLD.communicator(DEVICE)
    before = comm.info.messages
    yield comm
    comm.synchronize()
    assert comm.info.messages > before


def test_a_communicators_batch_takes_strided_tensors_of_any_type(comm):
    large, flags = (
        torch.zeros(1500, 1500, device=DEVICE),
        torch.zeros(7, dtype=torch.bool, device=DEVICE),
    )
    with comm.batch():
        comm.send(values(1500, 750), NEXT)
        comm.send(values(7) > 0, NEXT)
        comm.recv(large[:, ::2], PREVIOUS)
        comm.recv(flags, PREVIOUS)
    same(large[:, ::2], values(1500, 750, rank=PREVIOUS))
    same(flags, values(7, rank=PREVIOUS) > 0)
    with pytest.raises(qreduce.InvalidArgumentError, match="peer is -1"):
        comm.recv(flags, -1)


def test_a_communicator_gathers_and_scatters():
    comm = dist.group.WORLD.communicator(DEVICE)
    whole = comm.gather(values(2, 5), root=1)
    assert whole is None if RANK != 1 else torch.equal(whole, torch.cat(of_all(2, 5)))
    same(comm.scatter(whole, torch.empty(2, 5, device=DEVICE), root=1), values(2, 5))


def test_a_ring_ends_when_it_is_only_polled(comm):
    received = torch.empty(1 << 20, 2, device=DEVICE)[:, 0]
    works = dist.batch_isend_irecv(
        [dist.P2POp(dist.isend, values(1 << 20), NEXT), dist.P2POp(dist.irecv, received, PREVIOUS)]
    )
    deadline = time.monotonic() + 30
    while not all(work.is_completed() for work in works):
        assert time.monotonic() < deadline
        time.sleep(0.001)
    same(received, values(1 << 20, rank=PREVIOUS))


@on_cpu
def test_a_message_moves_while_its_sender_is_in_a_collective(comm):
    dist.isend(values(1 << 20), NEXT)
    received = torch.empty(1 << 20)
    for turn in range(WORLD):
        if turn == RANK:
            dist.recv(received, PREVIOUS)
        dist.barrier()
    same(received, values(1 << 20, rank=PREVIOUS))


@on_cpu
def test_tags_and_any_source_match_as_in_gloo(comm):
    own = torch.tensor([RANK])
    if RANK != 0:
        tagged = dist.isend(own + 10, 0, tag=5)
        dist.send(own, 0)
        tagged.wait()
    for _ in range(1, WORLD) if RANK == 0 else ():
        assert dist.recv(own) == own.item()
    for peer in range(1, WORLD) if RANK == 0 else ():
        dist.recv(own, peer, tag=5)
        assert own.item() == peer + 10


def test_a_wrong_size_is_a_mismatch():
    group = dist.new_group()
    dist.all_reduce(values(1), group=group)
    if RANK == 0:
        dist.isend(values(5), 1, group)
    if RANK == 1:
        with pytest.raises(
            qreduce.MismatchError, match="expected 6 values of f32, and rank 0 sent 5"
        ):
            dist.irecv(values(6), 0, group).wait(timedelta(seconds=30))
    dist.barrier()


def test_a_pipeline_trains_as_one_process_does():
    torch.manual_seed(0)
    layers = [
        torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Tanh()) for _ in range(2 * WORLD)
    ]
    whole, own = torch.nn.Sequential(*layers[:WORLD]).to(DEVICE), layers[WORLD + RANK].to(DEVICE)
    own.load_state_dict(whole[RANK].state_dict())
    x, target = values(32, 64, rank=0), values(32, 64, rank=1).tanh()
    loss = torch.nn.functional.mse_loss
    schedule = Schedule1F1B(PipelineStage(own, RANK, WORLD, DEVICE), 4, loss)
    optimizer = torch.optim.SGD([*own.parameters(), *whole.parameters()], lr=1)
    losses = []
    for _ in range(10):
        optimizer.zero_grad()
        schedule.step(*([x] if RANK == 0 else []), target=target if RANK == WORLD - 1 else None)
        losses.append(loss(whole(x), target))
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < 0.9 * losses[0]
    torch.testing.assert_close(own.state_dict(), whole[RANK].state_dict(), atol=1e-4, rtol=0)
