"""Fine-tunes a pretrained model with DDP, exactly and with quantized gradients.

Start it like this: qreduce run -- torchrun --nproc-per-node 2 tests/bench/finetune.py
"""

import argparse
import os
from collections.abc import Sequence
from pydoc_data.topics import topics

import torch
import torch.distributed as dist
from summary import markdown
from torch.nn.parallel import DistributedDataParallel
from transformers import AutoModelForCausalLM, AutoTokenizer

from qreduce.torch import QuantizationState, quantization_hook

WINDOW = 64
HELD_OUT = 32


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--codecs", nargs="+", default=["q4"], help="each with error feedback")
    args = parser.parse_args()
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    dist.init_process_group("qreduce")
    # Python's language reference, whose topics repeat some paragraphs.
    paragraphs = dict.fromkeys(part for topic in topics.values() for part in topic.split("\n\n"))
    words = " ".join(" ".join(paragraphs).split())
    tokens = torch.tensor(AutoTokenizer.from_pretrained(args.model)(words, verbose=False).input_ids)
    windows = tokens[: len(tokens) // WINDOW * WINDOW].view(-1, WINDOW).to(device)
    windows = windows[torch.randperm(len(windows), generator=torch.Generator().manual_seed(0))]
    held_out, own = (
        windows[-HELD_OUT:],
        windows[:-HELD_OUT][dist.get_rank() :: dist.get_world_size()],
    )

    lines: list[Sequence[object]] = [["Gradients", "Held-out loss before", "After"]]
    for codec in ("exact", *args.codecs):
        model = AutoModelForCausalLM.from_pretrained(args.model).to(device).eval()
        parallel = DistributedDataParallel(model)
        if codec != "exact":
            parallel.register_comm_hook(QuantizationState(None, codec), quantization_hook)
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
        lines.append([codec, f"{before:.4f}", f"{after:.4f}"])
    if dist.get_rank() == 0:
        print(markdown(lines))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
