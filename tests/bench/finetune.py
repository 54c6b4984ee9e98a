"""Fine-tunes a pretrained model with DDP, exactly and with quantized gradients.

Start it like this: qreduce run -- torchrun --nproc-per-node 2 tests/bench/finetune.py
"""

import argparse
import os
from collections.abc import Sequence

import torch
import torch.distributed as dist
from parallel_gpt2 import TEXT, tokens_of
from summary import markdown
from torch.nn.parallel import DistributedDataParallel
from transformers import AutoModelForCausalLM

from qreduce.torch import QuantizationState, quantization_hook

WINDOW = 64
HELD_OUT = 8
# A codec, and whether with error feedback.
WAYS = (("exact", False), ("q8", False), ("q4", True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--steps", type=int, default=24)
    args = parser.parse_args()
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    dist.init_process_group("qreduce")
    tokens = tokens_of(args.model, TEXT)
    windows = tokens[: len(tokens) // WINDOW * WINDOW].view(-1, WINDOW).to(device)
    held_out, own = (
        windows[-HELD_OUT:],
        windows[:-HELD_OUT][dist.get_rank() :: dist.get_world_size()],
    )

    lines: list[Sequence[object]] = [["Gradients", "Held-out loss before", "After"]]
    for codec, feedback in WAYS:
        model = AutoModelForCausalLM.from_pretrained(args.model).to(device).eval()
        parallel = DistributedDataParallel(model)
        if codec != "exact":
            parallel.register_comm_hook(QuantizationState(None, codec, feedback), quantization_hook)
        optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
        with torch.no_grad():
            before = model(held_out, labels=held_out).loss.item()
        for step in range(args.steps):
            batch = own[step % len(own)][None]
            optimizer.zero_grad()
            parallel(batch, labels=batch).loss.backward()
            optimizer.step()
        with torch.no_grad():
            after = model(held_out, labels=held_out).loss.item()
        lines.append([codec + ", error feedback" * feedback, f"{before:.4f}", f"{after:.4f}"])
    if dist.get_rank() == 0:
        print(markdown(lines))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
