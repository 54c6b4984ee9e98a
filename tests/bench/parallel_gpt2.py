"""GPT-2 split over ranks as Megatron-LM splits it: by heads, and by the MLP's hidden units."""

from collections.abc import Callable
from pathlib import Path

import torch
from torch.nn import functional
from transformers import AutoTokenizer, GPT2LMHeadModel

MODEL = "openai-community/gpt2"
# Isaac Newton, Opticks (fourth edition, 1730), the start of Query 31. Public domain;
# transcribed by Distributed Proofreaders.
TEXT = Path(__file__).with_name("opticks.txt")


def tokens_of(model: str, text: Path) -> torch.Tensor:
    words = " ".join(text.read_text(encoding="utf-8-sig").split())
    return torch.tensor(AutoTokenizer.from_pretrained(model)(words, verbose=False).input_ids)


class ParallelGpt2:
    def __init__(self, model: str, rank: int, world: int) -> None:
        self.whole = GPT2LMHeadModel.from_pretrained(model).eval().requires_grad_(False)
        self.rank, self.world = rank, world
        if self.whole.config.n_head % world != 0:
            raise ValueError(f"{world} ranks cannot share {self.whole.config.n_head} heads")

    def hidden(
        self, tokens: torch.Tensor, all_reduce: Callable[[torch.Tensor], torch.Tensor]
    ) -> torch.Tensor:
        """The last layer's rows. Each layer calls `all_reduce` twice."""
        body = self.whole.transformer
        rows = body.wte(tokens) + body.wpe(torch.arange(len(tokens)))
        for layer in body.h:
            rows += all_reduce(self._attention(layer.attn, layer.ln_1(rows)))
            rows += layer.attn.c_proj.bias
            rows += all_reduce(self._mlp(layer.mlp, layer.ln_2(rows)))
            rows += layer.mlp.c_proj.bias
        return body.ln_f(rows)

    def _own(self, whole: torch.Tensor, axis: int) -> torch.Tensor:
        return whole.tensor_split(self.world, axis)[self.rank]

    def _attention(self, attention: torch.nn.Module, rows: torch.Tensor) -> torch.Tensor:
        parts = zip(
            attention.c_attn.weight.chunk(3, 1), attention.c_attn.bias.chunk(3), strict=True
        )
        query, key, value = (
            (rows @ self._own(weight, 1) + self._own(bias, 0))
            .view(1, len(rows), -1, attention.head_dim)
            .transpose(1, 2)
            for weight, bias in parts
        )
        mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        return mixed.transpose(1, 2).reshape(len(rows), -1) @ self._own(attention.c_proj.weight, 0)

    def _mlp(self, mlp: torch.nn.Module, rows: torch.Tensor) -> torch.Tensor:
        units = rows @ self._own(mlp.c_fc.weight, 1) + self._own(mlp.c_fc.bias, 0)
        return functional.gelu(units, approximate="tanh") @ self._own(mlp.c_proj.weight, 0)
