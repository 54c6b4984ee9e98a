"""Writes what the ranks of a tensor-parallel GPT-2 would all-reduce, for `qreduce-bench --input`.

One MLP's output projection is split by rows. Each rank's partial product on real text goes to
FOLDER/world{W}-rank{R}.npy. PYTHONPATH must hold build/python.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from transformers import GPT2Model

from qreduce.perplexity import windows_of

MODEL = "openai-community/gpt2"
# Isaac Newton, Opticks (fourth edition, 1730), the start of Query 31. Public domain;
# transcribed by Distributed Proofreaders.
TEXT = Path(__file__).with_name("opticks.txt")
TOKENS = 256


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default=MODEL, help="a name or a folder")
    parser.add_argument("--layer", type=int, default=6)
    parser.add_argument("--worlds", type=int, nargs="+", default=[2, 4])
    args = parser.parse_args()

    model = GPT2Model.from_pretrained(args.model).eval().requires_grad_(False)
    if not 0 <= args.layer < len(model.h):
        parser.error(f"--layer must be 0 to {len(model.h) - 1}")
    projection = model.h[args.layer].get_submodule("mlp.c_proj")
    seen: list[torch.Tensor] = []
    projection.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][0]))
    model(windows_of(args.model, TEXT, TOKENS, TOKENS)[0][None, :TOKENS])

    args.folder.mkdir(parents=True, exist_ok=True)
    weight = projection.get_parameter("weight")
    for world in args.worlds:
        shards = zip(seen[0].tensor_split(world, 1), weight.tensor_split(world, 0), strict=True)
        for rank, (columns, rows) in enumerate(shards):
            np.save(args.folder / f"world{world}-rank{rank}.npy", (columns @ rows).half().numpy())
    print(f"wrote {TOKENS} tokens of {weight.shape[1]} values a rank to {args.folder}")


if __name__ == "__main__":
    main()
