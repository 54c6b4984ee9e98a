"""What PyTorch expects of a process group, beside the results of its calls."""

import contextlib
import gc
import json
import pickle
import time
import weakref
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from place import DEVICE, ON_GPU, RANK, WORLD, same, total, values
from torch._C import _distributed_c10d as bindings
from torch.distributed import distributed_c10d as c10d

import qreduce.torch

pytestmark = pytest.mark.filterwarnings("ignore")
needs_gpu = pytest.mark.skipif(not ON_GPU, reason="it needs a GPU")
MINUTE, MOMENT = timedelta(minutes=1), timedelta(milliseconds=300)


@pytest.fixture(scope="module", autouse=True)
def world():
    dist.init_process_group("qreduce", timeout=MINUTE, device_id=DEVICE if ON_GPU else None)
    yield
    dist.destroy_process_group()


@pytest.fixture
def group():
    made = dist.new_group(timeout=MINUTE)
    made.communicator(DEVICE)
    yield made
    dist.barrier()
    dist.destroy_process_group(made)


@contextlib.contextmanager
def before_the_last_rank(name):
    """The last rank enters only after the others have left."""
    store, last = dist.group.WORLD.get_group_store(), WORLD - 1
    if last == RANK:
        store.wait([f"{name}{rank}" for rank in range(last)])
    try:
        yield last != RANK
    finally:
        store.set(f"{name}{RANK}", "")


def finish(group):
    if ON_GPU:
        group.communicator(DEVICE).synchronize()


@pytest.mark.parametrize("count", [4, 400_000])
@pytest.mark.parametrize("waited", [False, True])
def test_a_handle_works_for_as_long_as_cpp_holds_it(count, waited):
    own = values(count)
    work = dist.all_reduce(own, async_op=True)
    if waited:
        work.wait()
    boxed, watched = work.boxed(), weakref.ref(work)
    del work
    for _ in range(2):
        dist.all_reduce(values(1), async_op=True).wait()
        gc.collect()
        # The base class's methods call through C++.
        same(dist.Work.get_future(dist.Work.unbox(boxed)).wait()[0], total(count))
        assert dist.Work.wait(dist.Work.unbox(boxed), MINUTE)
        finish(dist.group.WORLD)
        assert dist.Work.unbox(boxed).is_completed()
        watched = weakref.ref(dist.Work.unbox(boxed))
    del boxed
    dist.barrier()
    assert watched() is None


def test_a_functional_call_does_not_keep_its_output():
    output = functional.wait_tensor(
        torch.ops._c10d_functional.all_reduce(values(400_000), "sum", dist.group.WORLD.group_name)
    )
    watched = torch.multiprocessing.reductions.StorageWeakRef(output.untyped_storage())
    del output
    deadline = time.monotonic() + 30
    while not watched.expired():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_graph_may_wait_for_an_eager_call():
    own = values(400_000)
    with functional.allow_inflight_collective_as_graph_input_ctx():
        dist.all_reduce(own, async_op=True)
        assert bindings._get_work_registry_size() == 1
        same(functional.wait_tensor(own), total(400_000))
        dist.all_reduce(own, async_op=True).wait()
        assert bindings._get_work_registry_size() == 0


def test_a_handle_reports_success():
    result = dist.all_reduce(values(4), async_op=True).get_future_result().wait()
    assert bindings.WorkResult(result) == bindings.WorkResult.SUCCESS


def test_cpp_sees_the_groups_store_name_and_size(group):
    store = dist.ProcessGroup.get_group_store(group)
    store.set(f"from{RANK}", str(RANK))
    assert store.get(f"from{WORLD - 1}") == str(WORLD - 1).encode()
    assert bindings._resolve_process_group(group.group_name) is group
    assert (group.name(), group.rank(), group.size()) == ("qreduce", RANK, WORLD)


def test_calls_of_every_library_are_counted(group):
    before = group._get_sequence_number_for_group()
    dist.all_reduce(values(1), group=group)
    dist.all_reduce(torch.tensor([1]), dist.ReduceOp.BOR, group)
    assert (before, group._get_sequence_number_for_group()) == (0, 2)


@pytest.mark.parametrize("end", ["barrier", "asynchronous barrier", "destroy"])
def test_the_other_librarys_calls_end_first(end):
    group = dist.new_group(timeout=MINUTE)
    bits = [torch.full((1 << 20,), 1 << RANK, dtype=torch.int32) for _ in range(8)]
    works = [dist.all_reduce(own, dist.ReduceOp.BOR, group, async_op=True) for own in bits]
    if end == "destroy":
        dist.destroy_process_group(group)
    elif end == "barrier":
        dist.barrier(group)
    else:
        dist.barrier(group, async_op=True).wait()
    assert all(work.is_completed() for work in works)
    assert all((own == (1 << WORLD) - 1).all() for own in bits)
    dist.barrier()
    if end != "destroy":
        dist.destroy_process_group(group)


@needs_gpu
def test_nccls_calls_end_before_a_barrier(group):
    own = torch.ones(1 << 20, device=DEVICE).to(torch.float8_e4m3fn)
    # On a shared GPU, loading a kernel while NCCL waits for a late rank can block that rank too.
    torch.cuda._sleep(1)
    dist.all_reduce(own, dist.ReduceOp.MAX, group)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        work = dist.all_reduce(own, dist.ReduceOp.MAX, group, async_op=True)
    dist.barrier(group)
    assert work.is_completed()


def test_a_barrier_does_not_wait_for_a_receive(group):
    own = torch.full((1,), RANK)
    work = dist.irecv(own, 1, group) if RANK == 0 else None
    dist.barrier(group)
    if RANK == 1:
        dist.send(own, 0, group)
    if work is not None:
        work.wait()
        assert own.item() == 1


def with_timeout(kind, timeout, **fields):
    opts = kind()
    for name, value in (fields | {"timeout": timeout}).items():
        setattr(opts, name, value)
    return opts


def after(change):
    def call(group):
        change(group)
        return group.allreduce([values(4)])

    return call


TIMED = {
    "synchronous all-reduce": lambda group: group.allreduce(
        [values(4)], with_timeout(dist.AllreduceOptions, MOMENT, asyncOp=False)
    ),
    "broadcast": lambda group: group.broadcast(values(4), WORLD - 1, MOMENT),
    "barrier": lambda group: group.barrier(MOMENT),
    "set_timeout": after(lambda group: group.set_timeout(MOMENT)),
    "_set_pg_timeout": after(lambda group: c10d._set_pg_timeout(MOMENT, group)),
}


@pytest.mark.parametrize("form", TIMED)
def test_a_shorter_timeout_is_honoured(group, form):
    with before_the_last_rank(form) as is_early:
        if is_early:
            groups_deadline = time.monotonic() + MINUTE.total_seconds()
            with pytest.raises(qreduce.TimeoutError):
                TIMED[form](group).wait()
                finish(group)
            assert time.monotonic() < groups_deadline


@pytest.mark.parametrize("for_one_call", [False, True])
def test_a_longer_timeout_is_honoured(group, for_one_call):
    own = values(4)
    group.set_timeout(MOMENT)
    if not for_one_call:
        group.set_timeout(MINUTE)
    time.sleep(2 * MOMENT.total_seconds() * (RANK == 1))
    group.allreduce(own, timeout=MINUTE if for_one_call else None).wait()
    finish(group)
    same(own, total(4))
    assert group.communicator(DEVICE).info.timeout_ms == (300 if for_one_call else 60_000)


def test_set_timeout_reaches_the_other_library(group):
    group.set_timeout(MOMENT)
    devices = {torch.device("cpu"), DEVICE}
    assert {group._get_backend(device).options._timeout for device in devices} == {MOMENT}


def test_a_monitored_barrier_names_the_missing_rank(group):
    dist.monitored_barrier(group, MINUTE)
    with before_the_last_rank("monitored") as is_early:
        if is_early:
            named = rf"Ranks? (1, )?{WORLD - 1} failed" if RANK == 0 else None
            with pytest.raises(RuntimeError, match=named):
                dist.monitored_barrier(group, MOMENT * (1 if RANK == 0 else 3), True)


def test_options_reach_the_other_library():
    if ON_GPU:
        asked = dist.ProcessGroupNCCL.Options(is_high_priority_stream=True)
        asked.config.max_ctas = 3
    else:
        asked = dist.ProcessGroupGloo._Options()
        asked._threads = 3
    group = dist.new_group(pg_options=asked, timeout=MINUTE)
    found = group._get_backend(DEVICE).options
    assert (found.config.max_ctas if ON_GPU else found._threads) == 3
    assert not ON_GPU or found.is_high_priority_stream
    assert (found._timeout, found.global_ranks_in_group) == (MINUTE, list(range(WORLD)))
    dist.destroy_process_group(group)
    with pytest.raises(TypeError, match="pg_options"):
        dist.new_group(pg_options={})


@pytest.mark.parametrize("by", ["the method", "C++", "the function"])
def test_a_split_gives_a_qreduce_group(by):
    if by != "the function":
        kind = qreduce.torch.ProcessGroup if by == "the method" else dist.ProcessGroup
        group = kind.split_group(dist.group.WORLD, [0, 2], group_name=by)
    elif ON_GPU or torch.__version__ >= "2.16":
        group = dist.split_group(split_ranks=[[0, 2]])
    else:
        pytest.skip("this PyTorch splits only a group that has a GPU")
    if RANK == 1:
        assert not isinstance(group, dist.ProcessGroup)
        return
    own = values(8)
    group.allreduce(own).wait()
    same(own, values(8, rank=0) + values(8, rank=2))
    assert (group.rank(), group.communicator(DEVICE).info.calls) == (RANK // 2, 1)
    assert group.bound_device_id == (DEVICE if ON_GPU else None)
    if by == "the function":
        assert dist.get_process_group_ranks(group) == [0, 2]
        dist.destroy_process_group(group)
    else:
        group.shutdown()


@needs_gpu
def test_a_bound_group_may_have_meshes_and_subgroups_on_nccl():
    assert dist.group.WORLD.bound_device_id == DEVICE
    mesh = dist.init_device_mesh("cuda", (1, WORLD))
    assert all(isinstance(mesh.get_group(dim), qreduce.torch.ProcessGroup) for dim in (0, 1))
    dist.destroy_process_group(mesh.get_group(0))
    nccl, own = dist.new_group([0, 2], backend="nccl"), values(8)
    if RANK != 1:
        dist.all_reduce(own, group=nccl)
        same(own, values(8, rank=0) + values(8, rank=2))
        dist.destroy_process_group(nccl)


@needs_gpu
def test_symmetric_memory(group):
    import torch.distributed._symmetric_memory as symmetric

    own = symmetric.empty(1024, device=DEVICE).copy_(values(1024))
    handle, peer = symmetric.rendezvous(own, group), (RANK + 1) % WORLD
    dist.barrier(group)
    same(handle.get_buffer(peer, (1024,), torch.float32), values(1024, rank=peer))
    dist.barrier(group)


def test_calls_appear_in_the_profiler():
    dist.group.WORLD.communicator(DEVICE)
    own = values(3, 5)
    with torch.profiler.profile(record_shapes=True) as profile:
        dist.all_reduce(own)
        dist.all_reduce(own, async_op=True).wait()
        dist.broadcast(own[0], 0)
        dist.barrier()
    on_host = [one for one in profile.events() if one.device_type == torch.autograd.DeviceType.CPU]
    ours = [one for one in on_host if one.name.startswith("qreduce:")]
    assert [(one.name, one.input_shapes) for one in ours] == [
        ("qreduce:all_reduce", [[3, 5]]),
        ("qreduce:all_reduce", [[3, 5]]),
        ("qreduce:broadcast", [[5]]),
        ("qreduce:barrier", []),
    ]
    assert not ON_GPU or ours[0].device_time_total > 0


def recorded(group, **asked):
    dump = bindings._dump_nccl_trace if ON_GPU else bindings._dump_fr_trace
    entries = pickle.loads(dump(**asked))["entries"]
    return [entry for entry in entries if entry["process_group"][0] == group.group_name]


def test_calls_appear_in_the_flight_recorder_as_gloos_do(group):
    gloo = dist.new_group(backend="gloo")
    for each, device in ((gloo, "cpu"), (group, DEVICE)):
        dist.all_reduce(values(3, 5).to(device), group=each)
        dist.broadcast(values(2, dtype=torch.bfloat16).to(device), 0, each)
    finish(group)
    everything = pickle.loads(bindings._dump_fr_trace())["entries"]
    gloos = [entry for entry in everything if entry["process_group"][0] == gloo.group_name]
    for ours, theirs in zip(recorded(group), gloos, strict=True):
        assert ours.keys() >= theirs.keys()
        assert ours["profiling_name"] == theirs["profiling_name"].replace("gloo", "qreduce")
        for field in ("collective_seq_id", "input_sizes", "input_dtypes", "output_sizes"):
            assert ours[field] == theirs[field]
        assert (ours["state"], ours["timeout_ms"]) == ("completed", 60_000)
    last = json.loads(bindings._dump_fr_trace_json())["entries"][-1]
    assert last["profiling_name"] == "qreduce:broadcast"


def test_the_flight_recorder_shows_the_call_that_waits(group):
    own = values(400_000)
    dist.all_reduce(own, group=group)
    dist.barrier(group)
    with before_the_last_rank("recorded") as is_early:
        work = dist.all_reduce(own, group=group, async_op=True)
        waiting = recorded(group, onlyActive=True)
    assert not is_early or [entry["collective_seq_id"] for entry in waiting] == [3]
    work.wait()
    finish(group)
    assert recorded(group, onlyActive=True) == []


def test_fake_tensors_are_not_sent():
    before = dist.group.WORLD.communicator("cpu").info.calls
    with torch._subclasses.FakeTensorMode():
        dist.all_reduce(torch.empty(4))
    assert dist.group.WORLD.communicator("cpu").info.calls == before


def test_a_destroyed_group_is_freed_without_the_collector():
    gc.disable()
    try:
        group = dist.new_group()
        dist.all_reduce(values(4), group=group, async_op=True).wait()
        dist.destroy_process_group(group)
        group.abort()
        watched = weakref.ref(group)
        del group
        assert watched() is None
    finally:
        gc.enable()
