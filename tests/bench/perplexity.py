"""Prints what each codec does to a tensor-parallel GPT-2, beside the QuickReduce model.

Start it like this: deploy/launch build/bin 4 "$(which python3)" tests/bench/perplexity.py
"""

import argparse
import math
from collections.abc import Sequence
from pathlib import Path

import quickreduce
import torch
from parallel_gpt2 import MODEL, TEXT, ParallelGpt2, tokens_of
from ranks import CODECS, Rank
from summary import markdown

WINDOW = 512
# A codec, and whether the QuickReduce model stands in for qreduce.
WAYS = [(codec, False) for codec in CODECS] + [(codec, True) for codec in quickreduce.CODECS]


def predict(
    model: ParallelGpt2, rank: Rank, tokens: torch.Tensor, way: tuple[str, bool]
) -> torch.Tensor:
    """The log-probabilities at the places that this rank scores."""
    total = rank.summer(*way)
    rows = model.hidden(tokens, lambda part: torch.from_numpy(total(part.half().numpy())))
    return model.whole.lm_head(rows[rank.rank :: rank.world]).log_softmax(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODEL, help="a GPT-2, by its name or its folder")
    parser.add_argument("--text", type=Path, default=TEXT)
    parser.add_argument("--windows", type=int, default=8, help=f"of {WINDOW} tokens")
    args = parser.parse_args()
    tokens = tokens_of(args.model, args.text)
    scored = args.windows * WINDOW
    if not 0 < scored < len(tokens):
        parser.error(f"the text has tokens for 1 to {(len(tokens) - 1) // WINDOW} windows")

    torch.set_num_threads(1)
    rank = Rank()
    model = ParallelGpt2(args.model, rank.rank, rank.world)
    sums = torch.zeros(len(WAYS), 2)
    for first in range(0, scored, WINDOW):
        window = tokens[first : first + WINDOW]
        following = tokens[first + 1 : first + WINDOW + 1][rank.rank :: rank.world]
        for number, way in enumerate(WAYS):
            logs = predict(model, rank, window, way)
            if number == 0:
                exact = logs
            sums[number, 0] -= logs.gather(1, following[:, None]).sum()
            sums[number, 1] += (exact.exp() * (exact - logs)).sum()

    # Each float's bytes travel as small whole numbers, which f16 holds exactly.
    gathered = rank.gather((sums / scored).view(torch.uint8).half().numpy())
    means = torch.from_numpy(gathered).to(torch.uint8).view(torch.float32).sum(0)
    cells = {
        way: [f"{math.exp(loss):.2f}", f"{divergence:.2g}"]
        for way, (loss, divergence) in zip(WAYS, means.tolist(), strict=True)
    }
    lines: list[Sequence[object]] = [
        [f"{rank.world} ranks", "Perplexity", "KL", "QuickReduce: perplexity", "KL"],
        *([codec, *cells[codec, False], *cells.get((codec, True), ["", ""])] for codec in CODECS),
    ]
    if rank.rank == 0:
        print(markdown(lines))
        # The same windows in one process, as a check of the split.
        windows, following = tokens[:scored].view(-1, 1, WINDOW), tokens[1 : scored + 1]
        losses = (
            torch.nn.functional.cross_entropy(model.whole(window).logits[0], targets).item()
            for window, targets in zip(windows, following.view(-1, WINDOW), strict=True)
        )
        print(f"Perplexity without a split: {math.exp(sum(losses) / args.windows):.2f}")
    rank.close()


if __name__ == "__main__":
    main()
