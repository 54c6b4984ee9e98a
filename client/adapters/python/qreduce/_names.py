"""The names of the values of qreduce.h's enumerations, each at the index of its value."""

from typing import NewType

from . import _native
from ._errors import InvalidArgumentError

# The native module's handle of a communicator.
Member = NewType("Member", object)

ALL_REDUCE, REDUCE_SCATTER, ALL_GATHER, BROADCAST, REDUCE, ALL_TO_ALL, BARRIER, PERMUTE = range(8)
GATHER, SCATTER = 9, 10
BOTH_HALVES, SEND_HALF, RECEIVE_HALF = range(3)
ANY_PEER = -1

DTYPES = ("float16", "bfloat16", "float32", "float64", "int8", "uint8", "int32", "int64")
OPS = ("sum", "avg", "min", "max", "prod")
CODECS = _native.codec_names()
BACKENDS = ("auto", "cpu", "cuda", "hip")
EXECUTORS = ("auto", "inline", "daemon")
LINKS = ("auto", "peer", "host")
ALGORITHMS = ("auto", "one-shot", "two-shot")

BYTES = DTYPES.index("uint8")


def number(names: tuple[str, ...], word: str, what: str) -> int:
    try:
        return names.index(word.lower())
    except (AttributeError, ValueError):
        valid = ", ".join(names)
        raise InvalidArgumentError(f"{what} is {word!r}; it must be one of {valid}") from None
