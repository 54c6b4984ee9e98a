"""NCCL's maxCTAs. Ranks may set different ones, and the least applies."""

import os
from typing import Any

import torch.distributed as dist


def post(store: dist.Store, rank: int, options: Any) -> None:
    """A barrier must come before `least`. As in NCCL, the variable overrides the option."""
    text = os.environ.get("NCCL_MAX_CTAS", "").strip()
    named = int(text) if text.isdecimal() else 0
    limit = named or getattr(getattr(options, "config", None), "max_ctas", 0)
    if limit > 0 and not os.environ.get("QREDUCE_MAX_BLOCKS"):
        store.set(f"blocks{rank}", str(min(limit, 2**31)))
        # `set` is asynchronous, and reading the key back waits for it.
        store.get(f"blocks{rank}")


def least(store: dist.Store, size: int) -> int:
    """0 if no rank has a limit."""
    keys = (f"blocks{rank}" for rank in range(size))
    return min((int(store.get(key)) for key in keys if store.check([key])), default=0)
