"""The arrays of PyTorch, NumPy and other DLPack libraries, as the C library needs them."""

import math
import sys
from contextlib import AbstractContextManager, nullcontext
from types import SimpleNamespace
from typing import Any

import numpy as np

from . import _native
from ._errors import InvalidArgumentError
from ._names import Member

HOST = -1  # as an ordinal
DLPACK_DEVICES = {"cpu": 1, "cuda": 2, "hip": 10}
_AS_IT_IS: AbstractContextManager[object] = nullcontext()
_PINNED_DEVICES = (3, 11)
_DLPACK_TYPES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}


def is_tensor(array: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(array, torch.Tensor)


def is_traced(array: object) -> bool:
    return is_tensor(array) and bool(sys.modules["torch"].compiler.is_compiling())


def _is_cupys(array: object) -> bool:
    return type(array).__module__.startswith("cupy")


def current_stream(ordinal: int, array: object = None) -> int:
    """The current stream of the array's library. With no array, of whichever library set one."""
    if ordinal == HOST:
        return 0
    torch, cupy, stream = sys.modules.get("torch"), sys.modules.get("cupy"), 0
    if torch is not None and torch.cuda.is_initialized() and not _is_cupys(array):
        stream = torch._C._cuda_getCurrentRawStream(ordinal)
    if cupy is not None and stream == 0 and (array is None or _is_cupys(array)):
        stream = cupy.cuda.get_current_stream().ptr
    return int(stream)


def on_stream(ordinal: int, array: object, stream: int | None) -> AbstractContextManager[object]:
    """A context in which the array's library queues its copies on the call's stream."""
    if ordinal == HOST or stream is None or stream == current_stream(ordinal, array):
        return _AS_IT_IS
    context = _AS_IT_IS
    if _is_cupys(array):
        context = sys.modules["cupy"].cuda.ExternalStream(stream)
    elif is_tensor(array):
        cuda = sys.modules["torch"].cuda
        context = cuda.stream(
            cuda.ExternalStream(stream, ordinal) if stream else cuda.default_stream(ordinal)
        )
    return context


def arrived(tensor: Any) -> Any:
    """Waits for and unwraps the proxy that a functional collective or a TP layer returns."""
    return tensor.trigger_wait() if hasattr(tensor, "trigger_wait") else tensor


def empty_like(array: Any, shape: tuple[int, ...]) -> Any:
    if is_tensor(array):
        return arrived(array).new_empty(shape)
    if hasattr(array, "__array_function__"):
        return np.empty_like(array, shape=shape, order="C")
    raise InvalidArgumentError(f"pass `out`: qreduce cannot make a {type(array).__name__}")


def new_array(like: Any, shape: tuple[int, ...], dtype: str, is_zeroed: bool = False) -> Any:
    """Of the same library, and on the same device. Only PyTorch has FP8; others get its bytes."""
    if is_tensor(like):
        make = arrived(like).new_zeros if is_zeroed else arrived(like).new_empty
        return make(shape, dtype=getattr(sys.modules["torch"], dtype))
    if not hasattr(like, "__array_function__"):
        raise InvalidArgumentError(f"qreduce cannot make a {type(like).__name__}")
    kind = "uint8" if dtype.startswith("float8") else dtype
    return (np.zeros_like if is_zeroed else np.empty_like)(like, kind, "C", shape=shape)


class Operand:
    """An array as contiguous memory: its own, or else a copy that `write_back` copies back."""

    __slots__ = ("_array", "_owner", "_packed", "address", "dtype", "ordinal", "shape", "width")

    def __init__(self, array: Any, role: str, stream: int, written: bool = False) -> None:
        self._array = self._packed = array
        if is_tensor(array):
            return self._of_tensor(array, role)
        if isinstance(array, np.ndarray):
            is_read_only = self._of_numpy(array, role)
        elif hasattr(array, "__dlpack__"):
            is_read_only = self._of_dlpack(array, role, stream)
        else:
            raise TypeError(f"{role} is a {type(array).__name__}, not a tensor or an array")
        if written and is_read_only:
            raise InvalidArgumentError(f"{role} is read-only; pass another array as `out`")

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def is_copy(self) -> bool:
        return self._packed is not self._array

    def write_back(self) -> None:
        if self.is_copy:
            self._array[...] = self._packed

    def _of_tensor(self, tensor: Any, role: str) -> None:
        torch = sys.modules["torch"]
        self._array = self._packed = tensor = arrived(tensor)
        has_own_memory = type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        if tensor.layout != torch.strided or tensor.is_meta or not has_own_memory:
            raise InvalidArgumentError(f"{role} must be a dense, local tensor")
        if not tensor.is_contiguous() or tensor.is_conj() or tensor.is_neg():
            self._array = tensor.detach()
            self._packed = self._array.clone(memory_format=torch.contiguous_format)
        self.address: int = self._packed.data_ptr()
        self.dtype: str = str(tensor.dtype).removeprefix("torch.")
        self.width: int = tensor.element_size()
        self.shape: tuple[int, ...] = tuple(tensor.shape)
        self.ordinal: int = tensor.get_device()

    def _of_numpy(self, array: Any, role: str) -> bool:
        if array.dtype.hasobject:
            raise InvalidArgumentError(f"{role} holds Python objects")
        if not array.flags.c_contiguous or not array.dtype.isnative:
            self._packed = array.astype(array.dtype.newbyteorder("="), order="C")
        self.address = self._packed.ctypes.data
        self.dtype, self.width, self.shape = array.dtype.name, array.itemsize, array.shape
        self.ordinal = HOST
        return not array.flags.writeable

    def _of_dlpack(self, array: Any, role: str, stream: int) -> bool:
        kind = array.__dlpack_device__()[0]
        on_host = kind == DLPACK_DEVICES["cpu"] or kind in _PINNED_DEVICES
        # DLPack numbers CUDA's default stream 1, and HIP's 0.
        order = {} if on_host else {"stream": stream or int(kind != DLPACK_DEVICES["hip"])}
        try:
            self._owner = array.__dlpack__(**order, max_version=(1, 0))
        except TypeError:
            self._owner = array.__dlpack__(**order)
        described = _native.describe_array(self._owner)
        self.address, _, ordinal, code, bits, self.shape, strides, is_read_only = described
        if bits == 0 or bits % 8 != 0:
            raise InvalidArgumentError(f"the values of {role} are not whole bytes")
        self.dtype, self.width = f"{_DLPACK_TYPES.get(code, f'type{code}-')}{bits}", bits // 8
        self.ordinal = HOST if on_host else ordinal
        if strides is None or self._lies_packed(strides):
            return is_read_only
        if not on_host:
            self._packed = array.copy()
            self.address = Operand(self._packed, role, stream).address
            return is_read_only
        interface = {
            "version": 3,
            "typestr": f"|V{self.width}",
            "data": (self.address, is_read_only),
            "shape": self.shape,
            "strides": tuple(stride * self.width for stride in strides),
        }
        self._array = np.asarray(SimpleNamespace(__array_interface__=interface))
        self._packed = self._array.copy()
        self.address = self._packed.ctypes.data
        return is_read_only

    def _lies_packed(self, strides: tuple[int, ...]) -> bool:
        return self.count == 0 or all(
            self.shape[axis] == 1 or stride == math.prod(self.shape[axis + 1 :])
            for axis, stride in enumerate(strides)
        )


class Buffer:
    """A group buffer's bytes, for any library's `from_dlpack`. Its views keep it mapped."""

    def __init__(self, member: Member, size_bytes: int, device: tuple[int, int]) -> None:
        self._memory, self._address = _native.allocate(member, size_bytes)
        self._device = device
        self.size_bytes = size_bytes

    def __dlpack__(self, **_: object) -> object:
        return _native.export_buffer(self._memory, self.size_bytes, self._device)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._device

    @property
    def __array_interface__(self) -> dict[str, object]:
        if self._device[0] != DLPACK_DEVICES["cpu"]:
            raise InvalidArgumentError("NumPy cannot hold GPU memory; name a PyTorch dtype")
        data = (self._address, False)
        return {"version": 3, "typestr": "|u1", "data": data, "shape": (self.size_bytes,)}
