"""One rank's share of a tensor-parallel transformer with Llama 3 8B's layers and random weights."""

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.functional import linear, rms_norm, scaled_dot_product_attention, silu

from qreduce import Communicator

WIDTH, INNER, HEADS, KEY_HEADS, HEAD_WIDTH, CONTEXT = 4096, 14336, 32, 8, 128, 1024


def _random(device: torch.device, *shape: int) -> Tensor:
    return torch.randn(shape, device=device, dtype=torch.bfloat16) * shape[-1] ** -0.5


class Layer:
    def __init__(self, world: int, device: torch.device) -> None:
        self.heads = [HEADS // world, KEY_HEADS // world, KEY_HEADS // world]
        self.to_heads = _random(device, sum(self.heads) * HEAD_WIDTH, WIDTH)
        self.from_heads = _random(device, WIDTH, WIDTH // world)
        self.up = _random(device, 2 * INNER // world, WIDTH)
        self.down = _random(device, WIDTH, INNER // world)
        self.keys, self.values = _random(device, 2, 1, self.heads[1], CONTEXT, HEAD_WIDTH)

    def attend(self, state: Tensor) -> Tensor:
        heads = linear(state, self.to_heads).view(1, -1, 1, HEAD_WIDTH)
        query, self.keys[:, :, -1:], self.values[:, :, -1:] = heads.split(self.heads, 1)
        mixed = scaled_dot_product_attention(query, self.keys, self.values, enable_gqa=True)
        return linear(mixed.reshape(1, -1), self.from_heads)

    def feed_forward(self, state: Tensor) -> Tensor:
        gate, inner = linear(state, self.up).chunk(2, 1)
        return linear(silu(gate) * inner, self.down)


class Decoder:
    def __init__(self, layers: int, world: int, device: torch.device) -> None:
        self.layers = [Layer(world, device) for _ in range(layers)]
        self.token = torch.linspace(-1, 1, WIDTH, device=device, dtype=torch.bfloat16)[None]
        self.ones = torch.ones_like(self.token[0])

    def decode(self, group: dist.ProcessGroup) -> Tensor:
        """The last state of one more token."""
        state = self.token
        for layer in self.layers:
            for block in (layer.attend, layer.feed_forward):
                part = block(rms_norm(state, [WIDTH]))
                dist.all_reduce(part, group=group)
                state = state + part
        return state

    def decode_fused(self, comm: Communicator) -> Tensor:
        """The same, with each residual add and norm inside the all-reduce before it."""
        state, normed = self.token, rms_norm(self.token, [WIDTH])
        for layer in self.layers:
            for block in (layer.attend, layer.feed_forward):
                normed, state = comm.all_reduce_norm(block(normed), state, self.ones)
        return state
