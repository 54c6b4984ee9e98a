"""Prints what each codec does to a tensor-parallel model, beside the QuickReduce model.

Start it like this: PYTHONPATH=build/python python3 tests/bench/perplexity.py MODEL TEXT
"""

from collections.abc import Sequence

import quickreduce
import torch
from summary import markdown
from torch import Tensor

from qreduce import perplexity


def by_quickreduce(codec: str) -> perplexity.AllReduce:
    def all_reduce(parts: list[Tensor], carries: list[Tensor]) -> Tensor:
        by_rank = quickreduce.saturated(torch.stack(parts).float().numpy())
        return torch.from_numpy(quickreduce.all_reduce(by_rank, int(codec[1])))

    return all_reduce


def main() -> None:
    args = perplexity.argument_parser().parse_args()
    windows = perplexity.windows_of(args.model, args.text, args.window, args.tokens)
    model = perplexity.SplitModel(args.model, args.world, getattr(torch, args.dtype))
    titles = ("No row length", "Column scales", "Scales and feedback", "QuickReduce")
    with perplexity.ranks_as_threads(args.world) as ranks:
        ways = {("exact", titles[0]): ranks.way("exact")}
        for codec in args.codecs:
            ways[codec, titles[0]] = ranks.way(codec, scales=False)
            ways[codec, titles[1]] = ranks.way(codec)
            ways[codec, titles[2]] = ranks.way(codec, feedback=True)
            if codec in quickreduce.CODECS:
                ways[codec, titles[3]] = by_quickreduce(codec)
        scores = perplexity.score(model, windows, list(ways.values()))
    cells = {
        way: f"{score.perplexity:.2f} ({score.kl:.2g})"
        for way, score in zip(ways, scores, strict=True)
    }
    lines: list[Sequence[object]] = [[args.model, *titles]]
    for codec in ("exact", *args.codecs):
        lines.append([f"`{codec}`", *(cells.get((codec, title), "") for title in titles)])
    print(markdown(lines))


if __name__ == "__main__":
    main()
