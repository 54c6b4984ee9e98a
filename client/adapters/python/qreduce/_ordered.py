"""Keeps a compiler from dropping or swapping operators for which peers wait."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from torch._library.effects import EffectType


def register(operator: Any, trace: Callable[..., Any]) -> None:
    """`trace` is the operator's fake implementation."""

    def traced(*arguments: Any) -> Any:
        # Inductor is slow to import, so this waits until something is compiled.
        _tell_inductor(operator._opoverload)
        return trace(*arguments)

    operator.register_fake(traced)
    operator.register_effect(EffectType.ORDERED)


@cache
def _tell_inductor(overload: Any) -> None:
    from torch._inductor.lowering import lowerings

    lowerings[overload] = partial(_lower, overload)


def _lower(overload: Any, *arguments: Any) -> Any:
    """Inductor files an effect's order under a name that its scheduler never looks up.

    It then swaps calls to save memory, and differently on ranks whose shapes differ.
    """
    from torch._inductor.lowering import fallback_handler
    from torch._inductor.virtualized import V

    previous = V.graph.effectful_ops.get(EffectType.ORDERED)
    first = len(V.graph.operations)
    result = fallback_handler(overload, add_to_fallback_set=False)(*arguments)
    for added in V.graph.operations[first:] if previous else ():
        V.graph.additional_buffer_deps[added.get_operation_name()].add(previous.get_name())
    return result
