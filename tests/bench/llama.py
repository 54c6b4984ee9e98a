"""A Llama's layers with random weights, and the ways to train them on several ranks."""

from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.functional import scaled_dot_product_attention, silu

HEAD_WIDTH = 64


class Layer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        inner = width * 11 // 4
        self.first_norm, self.second_norm = nn.RMSNorm(width), nn.RMSNorm(width)
        self.query, self.key, self.value, self.mix = (
            nn.Linear(width, width, bias=False) for _ in range(4)
        )
        self.gate, self.up = (nn.Linear(width, inner, bias=False) for _ in range(2))
        self.down = nn.Linear(inner, width, bias=False)

    def forward(self, state: Tensor) -> Tensor:
        normed = self.first_norm(state)
        query, key, value = (
            part(normed).unflatten(-1, (-1, HEAD_WIDTH)).transpose(1, 2)
            for part in (self.query, self.key, self.value)
        )
        heads = scaled_dot_product_attention(query, key, value, is_causal=True)
        state = state + self.mix(heads.transpose(1, 2).flatten(2))
        normed = self.second_norm(state)
        change: Tensor = self.down(silu(self.gate(normed)) * self.up(normed))
        return state + change


def llama(layers: int, width: int, vocabulary: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Embedding(vocabulary, width),
        *(Layer(width) for _ in range(layers)),
        nn.RMSNorm(width),
        nn.Linear(width, vocabulary, bias=False),
    )


def split_layers(model: nn.Sequential, mesh: DeviceMesh) -> None:
    """Tensor parallelism, as in Megatron."""
    plan = {name: ColwiseParallel() for name in ("query", "key", "value", "gate", "up")}
    for layer in model[1:-2]:
        parallelize_module(
            layer, mesh, plan | {name: RowwiseParallel() for name in ("mix", "down")}
        )


def shard(model: nn.Sequential, mesh: DeviceMesh) -> None:
    for part in (*model[1:-2], model):
        fully_shard(part, mesh=mesh)
