"""Jobs whose surroundings the test arranges. The first argument names one."""

import os
import pickle
import signal
import sys
import time
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from place import DEVICE, RANK, WORLD, of_all, same, starve_other_threads, total, values
from torch.nn.parallel import DistributedDataParallel

import qreduce.torch


def killed(folder):
    dist.init_process_group("qreduce")
    model = DistributedDataParallel(torch.nn.Linear(8, 8).to(DEVICE))
    stamp = Path(folder) / "killed"
    with pytest.raises(RuntimeError, match="rank 2 died"):
        for step in range(10**6):
            loss = model(values(8)).sum()
            if RANK == 2 and step == 5:
                loss.item()
                stamp.write_text(str(time.monotonic()))
                os.kill(os.getpid(), signal.SIGKILL)
            loss.backward()
    assert time.monotonic() - float(stamp.read_text()) < 1


def captured():
    dist.init_process_group("qreduce")
    own, graph = values(8), torch.cuda.CUDAGraph()
    out = own.clone()
    dist.all_reduce(out)
    with torch.cuda.graph(graph):
        doubled = 2 * own
        dist.all_reduce(doubled)
        out.copy_(doubled)
        del doubled
    graph.replay()
    torch.testing.assert_close(out, 2 * total(8))
    dist.destroy_process_group()


def weights_to_a_server():
    """With no setting for NCCL, whichever backend the test names."""
    dist.init_process_group(os.environ["TEST_BACKEND"])
    weights = [values(3000, 3000, dtype=torch.bfloat16), values(7)]
    for tensor in weights:
        dist.broadcast(tensor, 0)
    same(weights, [values(3000, 3000, dtype=torch.bfloat16, rank=0), values(7, rank=0)])
    answer = values(100_000)
    dist.send(answer, 0) if RANK == 1 else dist.recv(answer, 1)
    same(answer, values(100_000, rank=1))
    dist.destroy_process_group()


def two_nodes():
    dist.init_process_group("qreduce")
    own, pair = values(8), dist.new_group([0, 1])
    dist.all_reduce(own)
    torch.testing.assert_close(own, total(8))
    assert dist.group.WORLD.communicator(DEVICE) is None
    with pytest.raises(TypeError, match="spans nodes"):
        dist.shrink_group([(RANK + 1) % WORLD])
    if RANK < 2:
        same(pair.communicator(DEVICE).all_reduce(values(8)), values(8, rank=0) + values(8, rank=1))
    dist.barrier()
    dist.destroy_process_group()


def on_nccl():
    """Nothing here asks for qreduce."""
    from torch.distributed.fsdp import fully_shard
    from training_cases import losses, network

    dist.init_process_group("nccl", device_id=DEVICE)
    gloo, pair = dist.new_group(backend="gloo"), dist.new_group([0, 1])
    expected = losses(DistributedDataParallel(network(), process_group=gloo))
    assert losses(DistributedDataParallel(network())) == pytest.approx(expected, rel=1e-5)
    assert losses(fully_shard(network())) == pytest.approx(expected, rel=1e-5)
    own, graph = values(1000), torch.cuda.CUDAGraph()
    dist.all_reduce(own, group=pair, async_op=True).wait()
    same(own, total(1000))
    with torch.cuda.graph(graph):
        dist.all_reduce(own)
    graph.replay()
    same(own, 2 * total(1000))
    del graph
    dist.destroy_process_group()


def split_with_nccl(taker):
    """The ranks claim a GPU each, so that NCCL gets what is past the plan's 256 KiB."""
    uuid = SimpleNamespace(uuid=RANK)
    dist.init_process_group("qreduce")
    with mock.patch("torch.cuda.get_device_properties", return_value=uuid):
        comm = dist.group.WORLD.communicator(DEVICE)
    most = comm.info.takeover_max_bytes // 4
    assert 0 < most < 1 << 20

    # NCCL's first call is in a capture.
    own, graph = values(most + 1), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        dist.all_reduce(own, async_op=True).wait()
        dist.all_reduce(own[:8])
    graph.replay()
    same(own[:8], 2 * total(most + 1)[:8])
    del graph

    for count in (most, most + 1):
        before, own, whole = comm.info.calls, values(count), values(count).repeat(WORLD)
        dist.all_reduce(own)
        same(own, total(count))
        dist.all_gather_into_tensor(whole, own)
        assert comm.info.calls - before == (int(count == most) if taker == "None" else 2)

    # Each call reads what the one before writes, while a late rank holds that one up.
    for last_is_async in (False, True):
        own = values(1 << 20)
        expected = total(1 << 20)
        for part, is_async in ((own, True), (own[:8], True), (own, True), (own[:8], last_is_async)):
            time.sleep(0.05 * RANK)
            work = dist.all_reduce(part, async_op=is_async)
        if last_is_async:
            work.wait()
        same(own, torch.cat([8 * expected[:8], 2 * expected[8:]]))
    dist.destroy_process_group()


def again():
    """The store outlives the first group, as torchrun's does. Then a call is left unanswered."""
    store = dist.TCPStore("127.0.0.1", int(os.environ["MASTER_PORT"]), WORLD, RANK == 0)
    for use in range(2):
        time.sleep(0.3 * RANK)
        dist.init_process_group("qreduce", store=store, rank=RANK, world_size=WORLD)
        own = values(8).cpu()
        dist.all_reduce(own)
        same(own, total(8).cpu())
        if use == 0:
            dist.destroy_process_group()
    if RANK == 1:
        dist.all_reduce(own, async_op=True)
        return
    with pytest.raises(qreduce.AbortedError, match="rank 1"):
        for _ in range(3000):
            time.sleep(0.01)
            dist.group.WORLD.communicator("cpu").check()


def restarted(folder):
    """Under torchrun. Rank 1 ends the first attempt, and comes late to the second."""
    is_first = os.environ["TORCHELASTIC_RESTART_COUNT"] == "0"
    if RANK == 1 and not is_first:
        time.sleep(2)
    # As where agents count restarts apart, the number must not be what tells attempts apart.
    os.environ["TORCHELASTIC_RESTART_COUNT"] = "0"
    dist.init_process_group("qreduce", timeout=timedelta(seconds=60))
    for group in (dist.group.WORLD, dist.new_group([0, 1])):
        own, bits = values(8), torch.tensor([1 << RANK])
        dist.all_reduce(own, group=group)
        dist.all_reduce(bits, dist.ReduceOp.BOR, group)
        same(own, total(8))
        assert bits.item() == 3
    dist.barrier()
    dist.destroy_process_group()
    if is_first:
        sys.exit(RANK)
    Path(folder, f"done{RANK}").touch()


def out_of_step():
    """Each rank in turn has left the keys of an attempt that its peer never made."""
    store = dist.TCPStore("127.0.0.1", int(os.environ["MASTER_PORT"]), WORLD, RANK == 0)
    place = {"store": store, "rank": RANK, "world_size": WORLD}
    for early in range(WORLD):
        if early == RANK:
            with pytest.raises(dist.DistStoreError):
                dist.init_process_group("qreduce", timeout=timedelta(seconds=0.2), **place)
            dist.distributed_c10d._world.group_count = 0
            store.set(f"gave up{early}", "")
            time.sleep(0.3)
        store.wait([f"gave up{early}"])
        dist.init_process_group("qreduce", **place)
        own = values(8).cpu()
        dist.all_reduce(own)
        same(own, total(8).cpu())
        dist.destroy_process_group()


def dumped(folder):
    """The ranks' second calls differ. PyTorch's analyzer must find that in their dumps."""
    dist.init_process_group("qreduce")
    dist.all_gather(of_all(4), values(4))
    dist.barrier()
    with pytest.raises(qreduce.MismatchError):
        dist.all_reduce(values(4 + RANK))
        dist.barrier()
    dist.monitored_barrier()
    if RANK == 0:
        from torch.distributed.flight_recorder import fr_trace

        fr_trace.main([folder, "--prefix", "trace_"])
        last = pickle.loads(Path(folder, "trace_0").read_bytes())["entries"][-1]
        assert last["state"] == "scheduled"
        assert "dumped" in [frame["name"] for frame in last["frames"]]


def with_codec():
    dist.init_process_group("qreduce")
    parts = torch.randn(WORLD, 64, 256, generator=torch.Generator().manual_seed(0))
    is_large = torch.arange(256) % 40 < 5
    parts[:, :, is_large] *= 40
    exact, own = parts.sum(0).to(DEVICE), parts[RANK].to(DEVICE)
    blocking, queued, flat = own.clone(), own.clone(), own.flatten().clone()
    dist.all_reduce(blocking)
    dist.all_reduce(queued, async_op=True).wait()
    dist.all_reduce(flat)
    same(blocking, queued)
    errors = ((one.view_as(exact) - exact).cpu() for one in (blocking, flat))
    scaled, unscaled = (error[:, ~is_large].norm() for error in errors)
    assert 0 < scaled < unscaled / 2, (scaled, unscaled)

    gathered = own.new_empty(parts.numel())
    dist.all_gather_into_tensor(gathered, own.flatten())
    same(gathered, parts.flatten().to(DEVICE))


def no_daemon():
    starve_other_threads()
    with pytest.raises(qreduce.NoDaemonError, match="rank 1.*qreduce run"):
        dist.init_process_group("qreduce")


globals()[sys.argv[1]](*sys.argv[2:])
