"""DDP, FSDP2 and tensor parallelism, against Gloo or against one process."""

import copy
import os
import tempfile

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from default_group import world  # noqa: F401
from place import DEVICE, ON_GPU, RANK, WORLD, of_all, total, values
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel

from qreduce.torch import QuantizationState, quantization_hook

pytestmark = pytest.mark.filterwarnings("ignore")


def network(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(64, 4098), nn.Tanh(), nn.Linear(4098, 64)).to(DEVICE)


def losses(model, steps=8):
    optimizer, seen = torch.optim.SGD(model.parameters(), 0.05), []
    for step in range(steps):
        batch = values(16, 64, seed=step).to(next(model.parameters()).device)
        loss = (model(batch) - batch).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        seen.append(loss.item())
    return seen


@pytest.fixture(scope="module")
def gloo():
    return dist.new_group(backend="gloo")


@pytest.fixture(scope="module")
def gloos_losses(gloo):
    return losses(DistributedDataParallel(network(), process_group=gloo))


@pytest.mark.parametrize("find_unused", [False, True])
def test_ddp(gloos_losses, find_unused):
    model = DistributedDataParallel(network(RANK), find_unused_parameters=find_unused)
    assert losses(model) == pytest.approx(gloos_losses, rel=1e-6)


@pytest.mark.parametrize("by_initial_size", [False, True])
def test_ddp_with_uneven_inputs(gloo, by_initial_size):
    def by(group):
        model = DistributedDataParallel(network(), process_group=group)
        with model.join(divide_by_initial_world_size=by_initial_size):
            losses(model, 2 + 2 * RANK)
        return list(model.parameters())

    torch.testing.assert_close(by(dist.group.WORLD), by(gloo))


def compiled(function, graphs, **options):
    """On the CPU, Inductor's C++ compiler would only add time."""

    def compiler(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("inductor" if ON_GPU else "aot_eager")(graph, inputs)

    torch._dynamo.reset()
    return torch.compile(function, backend=compiler, **options)


def small():
    torch.manual_seed(0)
    return nn.Linear(64, 64).to(DEVICE)


class UsersModel(nn.Module):
    """Dynamo starts no graph in PyTorch's own modules."""

    def __init__(self):
        super().__init__()
        self.layers = network()

    def forward(self, batch):
        return self.layers(batch)


@pytest.mark.parametrize("make", [small, UsersModel])
def test_ddp_under_torch_compile(gloo, make):
    def train(group):
        model, graphs = DistributedDataParallel(make(), process_group=group, bucket_cap_mb=1), []
        return losses(compiled(model, graphs)), len(graphs)

    comm = dist.group.WORLD.communicator(DEVICE)
    before = comm.info.calls
    (expected, gloos_graphs), (seen, graphs) = train(gloo), train(dist.group.WORLD)
    assert seen == pytest.approx(expected, rel=1e-5)
    assert comm.info.calls >= before + len(seen)
    # DDP's optimizer cuts the graph at each bucket, and nothing of the backend is compiled.
    assert graphs == gloos_graphs
    assert graphs > 1 or make is small


def test_a_compiled_step_may_hold_the_backward_pass_and_the_hook():
    def step(model):
        model.zero_grad()
        model(values(16, 64)).square().mean().backward()
        return model.module.weight.grad

    models = [DistributedDataParallel(small()) for _ in range(2)]
    for model in models:
        model.register_comm_hook(QuantizationState(error_feedback=False), quantization_hook)
    traced = compiled(step, [])
    for _ in range(3):
        torch.testing.assert_close(traced(models[0]), step(models[1]), rtol=0.02, atol=0.02)


@pytest.mark.parametrize("whole", [False, True])
def test_collectives_under_torch_compile(whole):
    def reduced(own, group):
        doubled = 2 * own
        dist.all_reduce(doubled)
        if not whole:
            dist.all_reduce(doubled, dist.ReduceOp.MAX, async_op=True).wait()
            dist.barrier()
        return functional.all_reduce(doubled, "max", group) + group.size()

    traced = compiled(reduced, [], fullgraph=whole)
    for _ in range(2):
        torch.testing.assert_close(traced(values(8), dist.group.WORLD), 2 * total(8) + WORLD)


@pytest.mark.parametrize(("codec", "feedback"), [("q8", False), ("q4", True)])
def test_ddp_with_quantized_gradients(gloos_losses, codec, feedback):
    model = DistributedDataParallel(network())
    model.register_comm_hook(QuantizationState(None, codec, feedback), quantization_hook)
    seen = losses(model)
    assert seen != gloos_losses
    assert seen == pytest.approx(gloos_losses, rel=0.01)


def test_error_feedback_makes_up_for_all_that_is_lost():
    model = DistributedDataParallel(nn.Linear(300_001, 1, bias=False).to(DEVICE))
    model.register_comm_hook(QuantizationState(codec="q4"), quantization_hook)
    exact, errors, seen = sum(of_all(300_001)) / WORLD, [], 0
    for step, scale in enumerate([torch.inf] + [1] * 30):
        model.zero_grad()
        (scale * model(values(300_001))).backward()
        if step > 0:
            seen += model.module.weight.grad[0]
            errors.append((seen - step * exact).norm())
    assert errors[-1] < 1.5 * errors[0]


def test_nothing_of_an_overflowed_step_reaches_the_next():
    model = DistributedDataParallel(nn.Linear(4096, 1, bias=False).to(DEVICE))
    model.register_comm_hook(QuantizationState(codec="q4"), quantization_hook)
    spike = (1e6 * values(4096)).index_fill(0, torch.tensor(0, device=DEVICE), torch.inf)
    for batch in (values(4096), values(4096), spike, values(4096)):
        model.zero_grad()
        model(batch).backward()
    exact = sum(of_all(4096)) / WORLD
    assert (model.module.weight.grad[0] - exact).norm() < 0.2 * exact.norm()


def test_a_hook_whose_callbacks_wait_for_further_calls(gloo):
    def by(group):
        model = DistributedDataParallel(network(), process_group=group, bucket_cap_mb=100)
        state = powerSGD_hook.PowerSGDState(group, start_powerSGD_iter=2)
        model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
        return losses(model, 5)

    assert by(dist.group.WORLD) == pytest.approx(by(gloo), rel=1e-4)


@pytest.mark.parametrize("premultiplied", [False, True])
def test_fsdp2(gloo, gloos_losses, premultiplied):
    def sharded(model, mesh=None):
        for part in (model[0], model[2], model):
            fully_shard(part, mesh=mesh)
        return model

    model = sharded(network(), init_device_mesh(DEVICE.type, (WORLD,)))
    if premultiplied:
        for part in (model[0], model[2]):
            part.set_gradient_divide_factor(WORLD * (1 + 1e-9))
    seen = losses(model)
    assert seen == pytest.approx(gloos_losses, rel=1e-5)
    by_gloo = sharded(network().cpu(), DeviceMesh.from_group(gloo, "cpu"))
    assert seen == pytest.approx(losses(by_gloo), rel=1e-5)


def test_dtensor():
    whole, batch = network(), values(8, 64, rank=0)
    plan = {
        "0": ColwiseParallel(input_layouts=Shard(0)),
        "2": RowwiseParallel(output_layouts=Shard(0)),
    }
    # Only rank 0 has the right weights, so they must be scattered.
    split = parallelize_module(network(RANK), init_device_mesh(DEVICE.type, (WORLD,)), plan)
    result = split(batch.chunk(WORLD)[RANK])
    torch.testing.assert_close(result + 0, whole(batch).chunk(WORLD)[RANK], rtol=1e-4, atol=1e-4)
    result.sum().backward()
    whole(batch).sum().backward()
    gradient = split[0].weight.grad.full_tensor()
    torch.testing.assert_close(gradient, whole[0].weight.grad, rtol=1e-4, atol=1e-4)


def test_the_tp_plan_of_transformers(monkeypatch):
    import transformers

    monkeypatch.setitem(os.environ, "LOCAL_RANK", str(DEVICE.index or 0))
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=256,
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=4,
    )
    whole, comm = (
        transformers.LlamaForCausalLM(config).eval(),
        dist.group.WORLD.communicator(DEVICE),
    )
    with tempfile.TemporaryDirectory() as own:
        folder = [own]
        dist.broadcast_object_list(folder)
        copy.deepcopy(whole).save_pretrained(folder[0])
        dist.barrier()
        split = transformers.AutoModelForCausalLM.from_pretrained(folder[0], tp_plan="auto")
        dist.barrier()
    tokens, before = torch.arange(12, device=DEVICE)[None], comm.info.calls
    with torch.no_grad():
        expected = whole.to(DEVICE)(tokens).logits
        torch.testing.assert_close(split(tokens).logits, expected, rtol=1e-4, atol=1e-4)
    assert comm.info.calls >= before + 4
