"""Sends and receives."""

import contextlib
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from . import _calls, _native
from ._arrays import Operand, current_stream, on_stream
from ._errors import InvalidArgumentError
from ._membership import Membership
from ._names import ANY_PEER

Array = TypeVar("Array")


class Message(NamedTuple):
    receives: bool
    array: Any
    peer: int | None  # None for any


class Packed:
    """Messages as the library takes them. It keeps their memory alive."""

    def __init__(self, place: _calls.Place, messages: Sequence[Message], stream: int) -> None:
        self.rows: list[tuple[bool, int, int, int, int]] = []
        self._operands: list[tuple[bool, Operand]] = []
        for receives, array, peer in messages:
            if peer == ANY_PEER:
                raise InvalidArgumentError(f"the peer is {peer}; it must be a rank")
            operand = _calls.operand_on(place, array, "the message", stream, receives)
            dtype, unit = _calls.as_moved(operand)
            other = ANY_PEER if peer is None else _calls.as_rank(peer)
            self.rows.append((receives, other, dtype, operand.address, operand.count * unit))
            self._operands.append((receives, operand))

    @property
    def has_copies(self) -> bool:
        return any(operand.is_copy for _, operand in self._operands)

    def write_back(self) -> None:
        for receives, operand in self._operands:
            if receives:
                operand.write_back()


# The messages of this thread's open batches, by communicator.
_open = threading.local()


class Messaging(Membership):
    def send(self, values: Any, peer: int, *, stream: int | None = None) -> None:
        """Messages to one peer arrive in order. A long one waits for its `recv`."""
        self._post(Message(False, values, peer), stream)

    def recv(self, out: Array, peer: int, *, stream: int | None = None) -> Array:
        """`out` must have the size and the type of what the peer sends."""
        self._post(Message(True, out, peer), stream)
        return out

    @contextlib.contextmanager
    def batch(self, *, stream: int | None = None) -> Iterator[None]:
        """This thread's sends and receives within the block run as one, at its end.

        None then holds up another peer's or direction's, so a ring cannot deadlock.
        """
        batches, key = vars(_open), str(self.id)
        if key in batches:
            yield
            return
        batches[key] = messages = list[Message]()
        try:
            yield
        finally:
            del batches[key]
        self._send_recv(messages, stream)

    def _post(self, message: Message, stream: int | None) -> None:
        batch = vars(_open).get(str(self.id))
        if batch is None:
            self._send_recv([message], stream)
        elif stream is None:
            batch.append(message)
        else:
            raise InvalidArgumentError("within a batch, pass `stream` to the batch")

    def _send_recv(self, messages: Sequence[Message], stream: int | None) -> None:
        if not messages:
            return
        ordinal, first = self._place.ordinal, messages[0].array
        with on_stream(ordinal, first, stream):
            stream = current_stream(ordinal, first) if stream is None else stream
            packed = Packed(self._place, messages, stream)
            _native.send_recv(self._member, packed.rows, stream)
            packed.write_back()
