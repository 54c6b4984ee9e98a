"""What the accuracy scripts share: a rank on the CPU, and the ways to sum that they compare."""

from collections.abc import Callable

import numpy as np
import quickreduce
from quickreduce import Halves

import qreduce

CODECS = ("exact", "q8", "q6", "q4", "q3", "fp8", "fp6")


class Rank(qreduce.Communicator):
    def __init__(self) -> None:
        super().__init__("ranks", device="cpu")

    def sum(self, values: Halves, codec: str = "exact") -> Halves:
        return self.all_reduce(np.array(values, np.float16), codec=codec)

    def gather(self, values: Halves) -> Halves:
        return self.all_gather(values[None])

    def summer(self, codec: str, by_quickreduce: bool) -> Callable[[Halves], Halves]:
        if by_quickreduce:
            return lambda values: quickreduce.all_reduce(self.gather(values), int(codec[1]))
        return lambda values: self.sum(values, codec)
