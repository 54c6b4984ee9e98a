"""How the ranks of a new group find each other in a store that may hold an earlier run's keys.

torchrun's store outlives a restart, and a group's prefix is the same in every attempt. So each rank
posts a nonce, a live rank 0 answers it with a random token, and all later keys go under that token.
"""

import secrets
import socket
import time
from datetime import timedelta

import torch.distributed as dist

from . import _native
from ._errors import Error, NoDaemonError

_FIRST_PAUSE_SECONDS = 0.001
_LONGEST_PAUSE_SECONDS = 0.1


def _card(rank: int) -> str:
    """This rank's card: its daemon's id, or "none" and the reason why it has no daemon."""
    try:
        return str(_native.probe())
    except Error as failure:
        problem = f"none rank {rank}, on {socket.gethostname()}: {failure}"
        return problem.encode(errors="replace").decode()


def _lead(store: dist.Store, size: int, timeout: timedelta) -> str:
    """Rank 0's side: answers every nonce with the token, until all ranks have posted cards.

    A stale nonce is answered too, but no card follows from it.
    """
    token, peers = secrets.token_hex(16), range(1, size)
    deadline, pause = time.monotonic() + timeout.total_seconds(), _FIRST_PAUSE_SECONDS
    store.set(f"{token}/card0", _card(0))
    hellos, answered = [f"hello{peer}" for peer in peers], set[bytes]()
    if hellos:
        store.wait(hellos, timeout)
    while not store.check([f"{token}/card{rank}" for rank in range(size)]):
        if time.monotonic() > deadline:
            late = [peer for peer in peers if not store.check([f"{token}/card{peer}"])]
            raise dist.DistStoreError(f"ranks {late} have not joined the group within {timeout}")
        for nonce in set(store.multi_get(hellos)) - answered:
            store.set(f"answer{nonce.decode()}", token)
            answered.add(nonce)
            pause = _FIRST_PAUSE_SECONDS
        time.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
    return token


def _follow(store: dist.Store, rank: int, timeout: timedelta) -> str:
    nonce, card = secrets.token_hex(16), _card(rank)
    store.set(f"hello{rank}", nonce)
    store.wait([f"answer{nonce}"], timeout)
    token: str = store.get(f"answer{nonce}").decode()
    store.set(f"{token}/card{rank}", card)
    return token


def meet(store: dist.Store, rank: int, size: int, timeout: timedelta) -> tuple[str, list[str]]:
    """Returns a token that no earlier group had, and each rank's card."""
    store = dist.PrefixStore("qreduce", store)
    token = _lead(store, size, timeout) if rank == 0 else _follow(store, rank, timeout)
    cards = [f"{token}/card{peer}" for peer in range(size)]
    store.wait(cards, timeout)
    return token, [card.decode() for card in store.multi_get(cards)]


def share_a_daemon(cards: list[str]) -> bool:
    for card in cards:
        if card.startswith("none "):
            raise NoDaemonError(card.removeprefix("none "))
    return len(set(cards)) == 1
