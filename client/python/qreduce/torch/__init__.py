"""Importing this registers the torch.distributed backend "qreduce"."""

import torch.distributed as dist

from .. import _operators  # noqa: F401
from ._group import ProcessGroup, batch_point_to_point
from ._hook import QuantizationState, quantization_hook

__all__ = ["ProcessGroup", "QuantizationState", "quantization_hook"]


def _register() -> None:
    dist.Backend.register_backend("qreduce", ProcessGroup, devices=["cpu", "cuda"])


_register()
dist.batch_isend_irecv = batch_point_to_point(dist.batch_isend_irecv)
