"""Two things that a Python subclass needs of its C++ base, and that PyTorch does not bind.

They are a process group's store and a Work's reference count. A backend in C++ would have to be
built for each release of PyTorch, so these functions reach into the C++ objects with ctypes. Each
first verifies the layout on a throwaway object.
"""

import ctypes
import warnings
import weakref

import torch
import torch.distributed as dist

_POINTER_BYTES = ctypes.sizeof(ctypes.c_void_p)
# ProcessGroup and Work both start with a vtable pointer and their reference counts. A group's store
# comes next.
_COUNT_OFFSET = _POINTER_BYTES
_STORE_OFFSET = _COUNT_OFFSET + 8

_held_for_cpp: dict[int, dist.Work] = {}


def _cpp_address(bound: object) -> int:
    """The C++ object's address, which pybind11 keeps right after Python's object header."""
    return ctypes.c_size_t.from_address(id(bound) + object.__basicsize__).value


def _store_field(group: dist.ProcessGroup) -> ctypes.c_size_t:
    return ctypes.c_size_t.from_address(group._id() + _STORE_OFFSET)


def construct_group(group: dist.ProcessGroup, store: dist.Store, rank: int, size: int) -> None:
    """Constructs the C++ base with a store, which symmetric memory reads without a null check."""
    try:
        return dist.ProcessGroup.__init__(group, store, rank, size)  # type: ignore[no-any-return]
    except TypeError:
        # Older releases offer that constructor only for ProcessGroup itself, not for subclasses.
        dist.ProcessGroup.__init__(group, rank, size)
    donor = dist.ProcessGroup(store, rank, size)
    own, donors = _store_field(group), _store_field(donor)
    if (own.value, donors.value) != (0, _cpp_address(store)):
        message = f"qreduce: with PyTorch {torch.__version__}, symmetric memory needs an NCCL group"
        return warnings.warn(message, stacklevel=1)
    # Move the pointer out of the donor, so that the store's reference count stays right.
    own.value, donors.value = donors.value, 0


def _owners(work: dist.Work) -> int:
    return ctypes.c_uint32.from_address(_cpp_address(work) + _COUNT_OFFSET).value


def _can_count_owners() -> bool:
    work = dist.Work()
    before, _boxed = _owners(work), work.boxed()
    if (before, _owners(work)) == (1, 2):
        return True
    warnings.warn(
        f"qreduce: with PyTorch {torch.__version__}, keep each Work for as long as C++ uses it",
        stacklevel=1,
    )
    return False


_CAN_COUNT_OWNERS = _can_count_owners()


def hold_for_cpp(work: dist.Work) -> bool:
    """Keeps a Work alive that Python has dropped, and returns True, if C++ still owns it.

    C++ finds the overrides of `wait` and `get_future` only while the Python object lives. This also
    frees the Works kept earlier that C++ has since released.
    """
    for key in tuple(_held_for_cpp):
        _release_unless_used(key)
    if not _CAN_COUNT_OWNERS or _owners(work) == 1:
        return False
    _held_for_cpp[id(work)] = work
    return True


def _release_unless_used(key: int) -> None:
    work = _held_for_cpp.get(key)
    if work is None or _owners(work) > 1:
        return
    # C++ may have handed it back to Python. Then keep holding it, since __del__ will not run again.
    watched = weakref.ref(work)
    _held_for_cpp.pop(key, None)
    del work
    if (in_use := watched()) is not None:
        _held_for_cpp[key] = in_use
