"""Writes what the ranks of a tensor-parallel GPT-2 would all-reduce, for `qreduce-bench --input`.

One MLP's output projection is split by rows. Each rank's partial product on real text goes to
FOLDER/world{W}-rank{R}.bf16, as raw little-endian values.
"""

import argparse
from pathlib import Path

import torch
from transformers import AutoTokenizer, GPT2Model

# Abraham Lincoln, the Gettysburg Address (1863). Public domain.
TEXT = (
    "Four score and seven years ago our fathers brought forth on this continent, a new nation, "
    "conceived in Liberty, and dedicated to the proposition that all men are created equal. Now we "
    "are engaged in a great civil war, testing whether that nation, or any nation so conceived and "
    "so dedicated, can long endure. We are met on a great battle-field of that war. We have come "
    "to dedicate a portion of that field, as a final resting place for those who here gave their "
    "lives that that nation might live. It is altogether fitting and proper that we should do "
    "this. But, in a larger sense, we can not dedicate, we can not consecrate, we can not hallow "
    "this ground. The brave men, living and dead, who struggled here, have consecrated it, far "
    "above our poor power to add or detract. The world will little note, nor long remember what we "
    "say here, but it can never forget what they did here."
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="openai-community/gpt2", help="a name or a folder")
    parser.add_argument("--layer", type=int, default=6)
    parser.add_argument("--worlds", type=int, nargs="+", default=[2, 4])
    args = parser.parse_args()

    model = GPT2Model.from_pretrained(args.model).eval()
    if not 0 <= args.layer < len(model.h):
        parser.error(f"--layer must be 0 to {len(model.h) - 1}")
    projection = model.h[args.layer].get_submodule("mlp.c_proj")
    seen: list[torch.Tensor] = []
    projection.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][0]))
    with torch.no_grad():
        model(**AutoTokenizer.from_pretrained(args.model)(TEXT, return_tensors="pt"))

    args.folder.mkdir(parents=True, exist_ok=True)
    weight = projection.get_parameter("weight").detach()
    for world in args.worlds:
        shards = zip(seen[0].tensor_split(world, 1), weight.tensor_split(world, 0), strict=True)
        for rank, (columns, rows) in enumerate(shards):
            partial = (columns @ rows).to(torch.bfloat16).view(torch.int16)
            partial.numpy().tofile(args.folder / f"world{world}-rank{rank}.bf16")
    print(f"wrote {len(seen[0])} tokens of {weight.shape[1]} values a rank to {args.folder}")


if __name__ == "__main__":
    main()
