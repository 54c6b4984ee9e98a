"""What the accuracy scripts share: a rank on the CPU, and the ways to sum that they compare."""

import ctypes
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
import quickreduce
from quickreduce import Halves

LIBRARY = Path(__file__).resolve().parents[2] / "build/lib/libqreduce.so"
CODECS = ("exact", "q8", "q6", "q4", "q3", "fp8", "fp6")  # as qr_codec numbers them, from 1
QR_F16 = QR_SUM = 0


class Rank:
    """One process of a job that Open MPI started."""

    def __init__(self) -> None:
        self.rank = int(os.environ["OMPI_COMM_WORLD_RANK"])
        self.world = int(os.environ["OMPI_COMM_WORLD_SIZE"])
        self._library = ctypes.CDLL(str(LIBRARY))
        self._library.qr_last_error.restype = ctypes.c_char_p
        self._comm = ctypes.c_void_p()
        self._call("qr_comm_join", b"ranks", self.rank, self.world, None, ctypes.byref(self._comm))

    def leave(self) -> None:
        self._call("qr_comm_leave", self._comm)

    def sum(self, values: Halves, codec: str = "exact") -> Halves:
        result = np.array(values, np.float16, order="C")
        data, count = ctypes.c_void_p(result.ctypes.data), ctypes.c_size_t(result.size)
        number = CODECS.index(codec) + 1
        self._call("qr_all_reduce", self._comm, data, data, count, QR_F16, QR_SUM, number, None)
        return result

    def gather(self, values: Halves) -> Halves:
        table = np.zeros((self.world, *values.shape), np.float16)
        table[self.rank] = values
        return self.sum(table)

    def summer(self, codec: str, by_quickreduce: bool) -> Callable[[Halves], Halves]:
        if by_quickreduce:
            return lambda values: quickreduce.all_reduce(self.gather(values), int(codec[1]))
        return lambda values: self.sum(values, codec)

    def _call(self, function: str, *arguments: object) -> None:
        if self._library[function](*arguments) != 0:
            raise RuntimeError(self._library.qr_last_error().decode())
