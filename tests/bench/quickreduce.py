"""A model of the arithmetic of vLLM's QuickReduce, which is all in f16. It has not run on a GPU."""

import numpy as np
from numpy.typing import NDArray

Halves = NDArray[np.float16]
CODECS = ("q8", "q6", "q4")


def saturated(values: NDArray[np.floating]) -> Halves:
    most = np.finfo(np.float16).max
    return np.asarray(values.clip(-most, most), np.float16)


def quantized(values: Halves, bits: int) -> Halves:
    """Of each 64 values, the even ones share a step, and so do the odd ones."""
    top = 1 << bits - 1
    runs = np.zeros((-(-values.size // 64), 32, 2), np.float32)
    runs.reshape(-1)[: values.size] = values.reshape(-1)
    positive, negative = runs.max(1)[:, None], runs.min(1)[:, None]
    extreme = np.where(np.abs(negative) >= np.abs(positive), negative, positive)
    step = saturated(extreme / -top).astype(np.float32)
    with np.errstate(divide="ignore"):
        per_step = saturated(1 / saturated(step + 2**-24).astype(np.float32))
    codes = saturated(runs * per_step).clip(-top, top - 1).round()
    return saturated(codes * step).reshape(-1)[: values.size].reshape(values.shape)


def all_reduce(by_rank: Halves, bits: int) -> Halves:
    """Two-shot at any number of ranks, with the owner's share quantized too."""
    total = np.zeros_like(by_rank[0])
    for values in by_rank:
        total = saturated(total.astype(np.float32) + quantized(values, bits))
    return quantized(total, bits)
