"""Keeps torch.compile out of the backend's own code.

Dynamo compiles every Python frame that starts within a compiled function, even one that C++ calls,
as DDP's reducer calls a group. `torch.compiler.disable` would import Dynamo and slow each call.
"""

from types import FunctionType
from typing import TypeVar

from torch._C._dynamo import eval_frame

Target = TypeVar("Target")

_SKIP = eval_frame._FrameAction.SKIP
_SKIP_WITH_CALLEES = eval_frame._FrameExecStrategy(_SKIP, _SKIP)


def untraced(target: Target) -> Target:
    """A decorator for a function, or for all the methods of a class."""
    for function in vars(target).values() if isinstance(target, type) else [target]:
        if isinstance(function, FunctionType):
            eval_frame.set_code_exec_strategy(function.__code__, _SKIP_WITH_CALLEES)
            # A call from traced code then breaks the graph, and is not inlined.
            vars(function)["_torchdynamo_disable"] = True
    return target
