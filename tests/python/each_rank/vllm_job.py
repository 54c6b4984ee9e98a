"""The vLLM plug-in, in front of a stand-in for the engine's classes. The argument is the case."""

import logging
import os
import sys
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
from place import DEVICE, RANK, WORLD, of_all, same, total, values

import qreduce
from qreduce.serving.vllm import register


class Engines:
    def __init__(self, cpu_group, device, unique_name):
        self.cpu_group, self.device, self.unique_name = cpu_group, device, unique_name
        self.rank_in_group, self.world_size = RANK, WORLD

    def all_reduce(self, input_):
        return "vLLM"

    def all_gather(self, input_, dim=-1):
        return "vLLM"

    def reduce_scatter(self, input_, dim=-1):
        return "vLLM"

    def destroy(self):
        pass


class Platform:
    @classmethod
    def get_device_communicator_cls(cls):
        return "__main__.Engines"


CONFIG = SimpleNamespace(speculative_config=None, scheduler_config=SimpleNamespace(max_num_seqs=8))
sys.modules["vllm"] = SimpleNamespace()
sys.modules["vllm.platforms"] = SimpleNamespace(current_platform=Platform())
sys.modules["vllm.config"] = SimpleNamespace(get_current_vllm_config_or_none=lambda: CONFIG)


def communicator(name="tp:0"):
    register()
    module, _, kind = Platform().get_device_communicator_cls().rpartition(".")
    return getattr(sys.modules[module], kind)(dist.group.WORLD, DEVICE, name)


def serves():
    comm = communicator()
    same(comm.all_reduce(values(8, 512)), total(8, 512))
    same(comm.all_gather(values(9, 4)), torch.cat(of_all(9, 4), -1))
    same(comm.reduce_scatter(values(WORLD, 4), 0), total(WORLD, 4)[RANK : RANK + 1])
    prefilled, exact = comm.all_reduce(values(9, 512)), total(9, 512)
    assert 0 < (prefilled - exact).norm() < 0.02 * exact.norm()
    assert comm.all_reduce(values(4).cfloat()) == "vLLM"
    assert communicator("dp:0").all_reduce(values(4)) == "vLLM"
    comm.destroy()


def leaves_all():
    assert communicator().all_reduce(values(4)) == "vLLM"


def does_not_fit():
    Engines.all_reduce = lambda self, input_, out=None: "vLLM"
    leaves_all()
    leaves_all()


def loses_a_worker():
    comm = communicator()
    dist.barrier()
    if RANK == 1:
        os._exit(0)
    with pytest.raises(qreduce.PeerLostError, match="rank 1"):
        comm.all_reduce(values(4))


logging.basicConfig(level=logging.INFO)
dist.init_process_group("gloo")
globals()[sys.argv[1]]()
