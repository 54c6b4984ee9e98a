"""vLLM's plug-in: it puts qreduce in front of the platform's own device communicator."""

import inspect
import logging
import math
import os
from functools import cache
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from torch import Tensor

from .._errors import Error
from .._plain import DTYPE_NUMBERS
from . import is_on
from ._joining import join

if TYPE_CHECKING:
    from vllm.distributed.device_communicators.base_device_communicator import (
        DeviceCommunicatorBase as Base,
    )
else:
    Base = object

# Under "vllm", so that it gets the engine's handlers.
_log = logging.getLogger("vllm.qreduce")
# The methods that are replaced, with the parameters that they must have.
_METHODS = {
    "all_reduce": ["self", "input_"],
    "all_gather": ["self", "input_", "dim"],
    "reduce_scatter": ["self", "input_", "dim"],
    "destroy": ["self"],
}


class _InFront(Base):
    """All ranks must choose alike, so a choice depends only on sizes and types."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._most_bytes: float = -1
        if not self.unique_name.startswith("tp:"):
            return
        is_first = self.rank_in_group == 0
        try:
            self._comm = join(self.cpu_group, self.device, "vllm-tp")
        except Error as failure:
            if is_first:
                _log.warning("qreduce: vLLM keeps the collectives of its group: %s", failure)
            return
        # The engine's own sums would differ from qreduce's, and a codec's depend on the batch.
        is_invariant = os.environ.get("VLLM_BATCH_INVARIANT", "0") != "0"
        is_on_cpu = self.device.type == "cpu"
        takes_all = is_invariant or is_on_cpu
        self._most_bytes = math.inf if takes_all else self._comm.info.takeover_max_bytes
        self._most_exact_rows = math.inf if is_invariant else _most_decoded_tokens()
        self._is_in_place = is_on_cpu
        if is_first:
            _log.info(
                "qreduce: takes all-reduce, all-gather and reduce-scatter of %s%s",
                self.unique_name,
                "" if self._most_bytes >= 2**52 else f", up to {self._most_bytes} bytes",
            )

    def _takes(self, values: Tensor, shares: int = 1) -> bool:
        size_bytes = shares * values.numel() * values.element_size()
        return values.dtype in DTYPE_NUMBERS and size_bytes <= self._most_bytes

    def _codec(self, values: Tensor) -> str:
        return "auto" if values.dim() > 1 and values.shape[0] > self._most_exact_rows else "exact"

    def all_reduce(self, input_: Tensor) -> Any:
        if not self._takes(input_):
            return super().all_reduce(input_)
        out = input_ if self._is_in_place else input_.new_empty(input_.shape)
        return self._comm.all_reduce(input_, out, codec=self._codec(input_))

    def all_gather(self, input_: Tensor, dim: int = -1) -> Any:
        if not self._takes(input_, self.world_size):
            return super().all_gather(input_, dim)
        return self._comm.all_gather(input_, dim=dim, codec="exact")

    def reduce_scatter(self, input_: Tensor, dim: int = -1) -> Any:
        if not self._takes(input_):
            return super().reduce_scatter(input_, dim)
        return self._comm.reduce_scatter(input_, dim=dim, codec=self._codec(input_))

    def destroy(self) -> None:
        if self._most_bytes >= 0:
            self._most_bytes = -1
            self._comm.close()
        super().destroy()


def _most_decoded_tokens() -> float:
    """A batch with more has some prefill."""
    config = resolve_name("vllm.config:get_current_vllm_config_or_none")()
    if config is None:
        return math.inf
    drafts = getattr(config.speculative_config, "num_speculative_tokens", 0)
    return float(config.scheduler_config.max_num_seqs * (1 + drafts))


def _warn_of_version(cause: object) -> None:
    _log.warning("qreduce: does not fit this vLLM, which keeps its own collectives: %s", cause)


@cache
def _in_front_of(name: str) -> str:
    try:
        own = resolve_name(name)
        resolve_name("vllm.config:get_current_vllm_config_or_none")
        for method, parameters in _METHODS.items():
            if list(inspect.signature(getattr(own, method)).parameters) != parameters:
                raise AttributeError(f"{name}.{method} has other parameters")
    except (AttributeError, ImportError) as cause:
        _warn_of_version(cause)
        return name
    # vLLM takes a class by its name.
    globals()["Communicator"] = type("Communicator", (_InFront, own), {})
    return f"{__name__}.Communicator"


def register() -> None:
    """The entry point, which vLLM calls in each of its processes."""
    if not is_on():
        return
    try:
        platform = type(resolve_name("vllm.platforms:current_platform"))
        name = platform.get_device_communicator_cls()
    except (AttributeError, ImportError) as cause:
        return _warn_of_version(cause)
    if not name.startswith(__name__):
        # The class is resolved later, since importing it now could be circular.
        setattr(platform, "get_device_communicator_cls", staticmethod(lambda: _in_front_of(name)))  # noqa: B010
