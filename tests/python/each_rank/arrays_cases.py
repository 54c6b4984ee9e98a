"""The communicator with NumPy and with bare DLPack, on the CPU."""

import gc
import os
import signal
import threading
import time

import numpy as np
import pytest

import qreduce

RANK, WORLD = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])


def values(*shape, rank=RANK, dtype=np.float32):
    return np.random.default_rng(rank).integers(-50, 50, shape).astype(dtype)


def of_all(*shape, **options):
    return [values(*shape, rank=rank, **options) for rank in range(WORLD)]


class Foreign:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.fixture
def comm(request):
    with qreduce.Communicator(request.node.name, timeout=60) as joined:
        yield joined


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.int32, np.int64, ">f4"])
def test_reductions(comm, dtype):
    every = of_all(5, 7, dtype=dtype)
    own = values(5, 7, dtype=dtype)
    assert comm.all_reduce(own) is own
    assert np.array_equal(own, sum(every))
    assert np.array_equal(comm.all_reduce(every[RANK].copy(), op="max"), np.max(every, 0))
    reduced = comm.reduce(every[RANK].copy(), root=1)
    assert np.array_equal(reduced, sum(every) if RANK == 1 else every[RANK])


@pytest.mark.parametrize("dim", [0, 1, -1])
def test_gathering_and_scattering_along_any_dimension(comm, dim):
    every = of_all(WORLD, 2 * WORLD, 3 * WORLD)
    assert np.array_equal(comm.all_gather(every[RANK], dim=dim), np.concatenate(every, dim))
    share = np.split(sum(every), WORLD, dim)[RANK]
    assert np.array_equal(comm.reduce_scatter(every[RANK], dim=dim), share)


@pytest.mark.parametrize("dtype", [np.float32, np.int16, np.complex128, np.bool_])
def test_any_type_can_be_moved(comm, dtype):
    every = of_all(2 * WORLD, 5, dtype=dtype)
    own = every[RANK]
    assert np.array_equal(comm.broadcast(own.copy(), root=2), every[2])
    assert np.array_equal(comm.all_gather(own, dim=1), np.concatenate(every, 1))
    assert np.array_equal(comm.permute(own), own.T)
    expected = np.concatenate([part[2 * RANK : 2 * RANK + 2] for part in every])
    assert np.array_equal(comm.all_to_all(own), expected)


def test_unequal_shares(comm):
    # Every rank sends r rows to rank r.
    every, first = of_all(sum(range(WORLD)), 4), sum(range(RANK))
    result = comm.all_to_all(every[RANK], send_counts=range(WORLD), receive_counts=[RANK] * WORLD)
    assert np.array_equal(result, np.concatenate([part[first : first + RANK] for part in every]))


@pytest.mark.parametrize("wrap", [lambda array: array, Foreign])
def test_strided_arrays(comm, wrap):
    own, expected = values(6, 8), values(6, 8)
    comm.all_reduce(wrap(own.T[::2, ::-1]))
    expected[:, ::2] = sum(of_all(6, 8))[:, ::2]
    assert np.array_equal(own, expected)


def test_a_bad_argument_is_named_and_the_group_goes_on(comm):
    fixed = values(4)
    fixed.flags.writeable = False
    for attempt, cause in [
        (lambda: comm.all_reduce(fixed), "read-only"),
        (lambda: comm.all_reduce(values(4), values(5)), "must have 4 of float32"),
        (lambda: comm.all_reduce(values(4), op="mean"), "sum, avg"),
        (lambda: comm.all_reduce(values(4, dtype=np.int16)), "int16"),
        (lambda: comm.all_reduce(values(4, dtype=np.int32), codec="q8"), "q8"),
        (lambda: comm.reduce_scatter(values(4)), "cannot share a length of 4"),
        (lambda: comm.broadcast(values(4), root=7), "root is 7"),
    ]:
        with pytest.raises(qreduce.InvalidArgumentError, match=cause):
            attempt()
    assert np.array_equal(comm.all_reduce(fixed, values(4)), sum(of_all(4)))
    assert comm.all_reduce(values(0)).shape == (0,)


def test_a_call_that_one_rank_had_refused_makes_the_next_a_mismatch(comm):
    if RANK == 0:
        with pytest.raises(qreduce.InvalidArgumentError):
            comm.all_reduce(values(4), values(5))
    with pytest.raises(qreduce.MismatchError, match="refused"):
        comm.all_reduce(values(4))


def test_a_mismatch_is_an_exception_on_every_rank(comm):
    with pytest.raises(qreduce.MismatchError, match="passed 9 values"):
        comm.all_reduce(values(9 if RANK == 1 else 8))


def test_a_view_outlives_its_communicator():
    def mappings():
        with open("/proc/self/maps") as maps:
            return maps.read().count("memfd:qreduce")

    gc.collect()
    before, views = mappings(), []
    for _ in range(2):
        with qreduce.Communicator("again") as comm:
            buffer = comm.zeros((100, 100), np.float32)
            buffer += RANK
            views.append(comm.all_reduce(buffer)[50:])
    with pytest.raises(qreduce.InvalidArgumentError, match="closed"):
        comm.barrier()
    del comm, buffer
    gc.collect()
    assert all(np.all(view == sum(range(WORLD))) for view in views)
    views.clear()
    assert mappings() == before


def test_ctrl_c_ends_a_wait_in_which_other_threads_run(comm):
    # A shell's background job starts with SIGINT ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    comm.barrier()
    if RANK == 0:
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            comm.barrier()
    while comm.info.culprit < 0:
        time.sleep(0.01)
    assert comm.info.culprit == 0
    with pytest.raises(qreduce.AbortedError):
        comm.check()


def test_a_join_times_out():
    with pytest.raises(TimeoutError, match="for rank 1"):
        qreduce.Communicator(f"lonely {RANK}", 0, 2, timeout=0.1)
