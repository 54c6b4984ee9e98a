"""What each codec does to a Hugging Face language model under tensor parallelism.

python -m qreduce.perplexity MODEL TEXT

It needs torch and transformers, and no GPU, launcher or daemon. The model runs once, and threads
stand in for the ranks, so that its all-reduces go through the library's CPU back end.
"""

import argparse
import contextlib
import json
import math
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from tqdm import tqdm
from transformers import AutoModelForCausalLM, AutoTokenizer

from . import _names
from ._communicator import Communicator
from ._daemon import private_daemon
from ._errors import Error

CODECS = _names.CODECS[2:]
# The layers that Megatron-LM splits by their inputs, and whose outputs it all-reduces.
_ROW_PARALLEL = (
    "o_proj",
    "out_proj",
    "c_proj",
    "dense",
    "down_proj",
    "dense_4h_to_h",
    "fc2",
    "fc_out",
)


class AllReduce(Protocol):
    """Sums the ranks' parts. Their carries start as zeros in each forward pass."""

    def __call__(self, parts: list[Tensor], carries: list[Tensor]) -> Tensor: ...


@dataclass
class Score:
    perplexity: float
    kl: float  # from exact, in nats a token


class SplitModel:
    """A causal language model whose row-parallel layers each make a part for every rank."""

    def __init__(self, name: str, world: int, dtype: torch.dtype) -> None:
        self.whole = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
        self._world, self._dtype = world, dtype
        self._all_reduce: AllReduce
        self._carries: list[Tensor] = []
        layers = [
            layer
            for path, layer in self.whole.base_model.named_modules()
            if path.rpartition(".")[2] in _ROW_PARALLEL and hasattr(layer, "weight")
        ]
        if not layers:
            raise ValueError(f"{name} has no layer named {', '.join(_ROW_PARALLEL)}")
        for layer in layers:
            layer.forward = partial(self._project, layer)

    def _project(self, layer: Any, rows: Tensor) -> Tensor:
        weight = layer.weight.T if isinstance(layer, nn.Linear) else layer.weight
        inputs = rows.flatten(end_dim=-2).tensor_split(self._world, 1)
        pairs = zip(inputs, weight.tensor_split(self._world), strict=True)
        parts = [(left @ right).to(self._dtype) for left, right in pairs]
        if not self._carries or self._carries[0].shape != parts[0].shape:
            self._carries = [torch.zeros_like(part) for part in parts]
        total = self._all_reduce(parts, self._carries).float().view(*rows.shape[:-1], -1)
        return total if layer.bias is None else total + layer.bias

    def predict(self, tokens: Tensor, all_reduce: AllReduce) -> Tensor:
        """The log-probabilities of each next token."""
        self._all_reduce, self._carries = all_reduce, []
        with torch.no_grad():
            return self.whole(tokens[None], use_cache=False).logits[0].log_softmax(1)


class Ranks:
    """A group whose ranks are threads of this process."""

    def __init__(self, threads: ThreadPoolExecutor, world: int) -> None:
        self._threads = threads
        join = partial(
            Communicator, "perplexity", world=world, device="cpu", codec="exact", executor="inline"
        )
        self.comms = list(threads.map(join, range(world)))

    def way(self, codec: str, *, scales: bool = True, feedback: bool = False) -> AllReduce:
        def of_rank(comm: Communicator, part: Tensor, carry: Tensor) -> Tensor:
            # An array of one dimension has no rows, and so gets no column scales.
            shape = part.shape if scales else (-1,)
            kept = carry.view(shape) if feedback else None
            return comm.all_reduce(part.view(shape), codec=codec, feedback=kept)

        return lambda parts, carries: list(self._threads.map(of_rank, self.comms, parts, carries))[
            0
        ]


@contextlib.contextmanager
def ranks_as_threads(world: int) -> Iterator[Ranks]:
    with private_daemon(), ThreadPoolExecutor(world) as threads, contextlib.ExitStack() as stack:
        ranks = Ranks(threads, world)
        for comm in ranks.comms:
            stack.enter_context(comm)
        yield ranks


def windows_of(model: str, text: Path, window: int, most_tokens: int) -> list[Tensor]:
    """Each has one token more than the model reads, which is the last that it predicts."""
    words = " ".join(text.read_text(encoding="utf-8-sig").split())
    tokens = AutoTokenizer.from_pretrained(model)(words, verbose=False).input_ids[: most_tokens + 1]
    if len(tokens) < 2:
        raise ValueError(f"{text} has fewer than two tokens")
    return [torch.tensor(tokens[at : at + window + 1]) for at in range(0, len(tokens) - 1, window)]


def score(model: SplitModel, windows: Sequence[Tensor], ways: Sequence[AllReduce]) -> list[Score]:
    """The first way is the one from which the others diverge."""
    sums = torch.zeros(len(ways), 2, dtype=torch.float64)
    passes = [(window, number) for window in windows for number in range(len(ways))]
    for window, number in tqdm(passes, unit="pass"):
        logs = model.predict(window[:-1], ways[number])
        if number == 0:
            exact, weights = logs, logs.exp()
        sums[number, 0] -= logs.gather(1, window[1:, None]).sum()
        sums[number, 1] += (weights * (exact - logs)).sum()
    means = sums / sum(len(window) - 1 for window in windows)
    return [Score(math.exp(loss), divergence) for loss, divergence in means.tolist()]


def _positive(word: str) -> int:
    if int(word) < 1:
        raise ValueError
    return int(word)


def argument_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m qreduce.perplexity",
        description="Prints perplexity and KL divergence from exact, for each codec.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    parser.add_argument("model", help="its name on the Hugging Face Hub, or its folder")
    parser.add_argument("text", type=Path, help="a file in UTF-8")
    parser.add_argument("--world", type=_positive, default=4, help="tensor-parallel ranks")
    parser.add_argument("--codecs", nargs="+", choices=CODECS, default=CODECS)
    parser.add_argument("--tokens", type=_positive, default=4096, help="the most to score")
    parser.add_argument("--window", type=_positive, default=512, help="tokens in a pass")
    parser.add_argument(
        "--dtype",
        choices=("bfloat16", "float16", "float32"),
        default="bfloat16",
        help="of the all-reduces",
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    return parser


def _measure(args: argparse.Namespace) -> list[dict[str, Any]]:
    windows = windows_of(args.model, args.text, args.window, args.tokens)
    model = SplitModel(args.model, args.world, getattr(torch, args.dtype))
    longest = getattr(model.whole.config, "max_position_embeddings", args.window)
    if len(windows[0]) - 1 > longest:
        raise ValueError(f"--window is {args.window}, and the model reads {longest} tokens at most")
    cases = [("exact", False), *((codec, on) for codec in args.codecs for on in (False, True))]
    with ranks_as_threads(args.world) as ranks:
        scores = score(model, windows, [ranks.way(codec, feedback=on) for codec, on in cases])
    return [
        {"codec": codec, "feedback": on, **asdict(result)}
        for (codec, on), result in zip(cases, scores, strict=True)
    ]


def main() -> None:
    args = argument_parser().parse_args()
    try:
        rows = _measure(args)
    except UnicodeDecodeError as failure:
        sys.exit(f"qreduce.perplexity: {args.text} is not in UTF-8: {failure}")
    except (Error, OSError, ValueError) as failure:
        sys.exit(f"qreduce.perplexity: {failure}")
    if args.json:
        print(json.dumps({"model": args.model, "world": args.world, "results": rows}, indent=1))
        return
    print(f"{'CODEC':7}{'FEEDBACK':10}{'PERPLEXITY':12}KL")
    for row in rows:
        feedback = "yes" if row["feedback"] else "no"
        print(f"{row['codec']:7}{feedback:10}{row['perplexity']:<12.3f}{row['kl']:.3g}")


if __name__ == "__main__":
    main()
