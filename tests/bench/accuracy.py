"""Prints each codec's error on made-up f16 inputs, and its gain over the QuickReduce model.

Start it like this: deploy/launch build/bin 4 "$(which python3)" tests/bench/accuracy.py
"""

import argparse
from collections.abc import Sequence

import numpy as np
import quickreduce
from numpy.typing import NDArray
from summary import CODECS, markdown

import qreduce

SHAPE = (256, 4096)
WITH_OUTLIERS = ("Student t(4)", "1 % of channels ×30", "One value in 1,021 ×2,000")


def inputs(rank: int) -> dict[str, NDArray[np.float64]]:
    own, shared = np.random.default_rng(1 + rank), np.random.default_rng(0)
    normal = own.standard_normal(SHAPE)
    places = np.arange(normal.size).reshape(SHAPE)
    return {
        "Normal": normal,
        "Uniform": own.uniform(-1, 1, SHAPE),
        "Nine in ten are zero": normal * (own.random(SHAPE) < 0.1),
        WITH_OUTLIERS[0]: own.standard_t(4, SHAPE),
        WITH_OUTLIERS[1]: normal * np.where(shared.random(SHAPE[1]) < 0.01, 30, 1),
        WITH_OUTLIERS[2]: normal * np.where(places % 1021 == 0, 2000, 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", action="store_true", help="give the row length")
    shape = SHAPE if parser.parse_args().rows else (-1,)
    comm = qreduce.Communicator("accuracy", device="cpu")
    lines: list[Sequence[object]] = [[f"Input, {comm.world} ranks", *CODECS]]
    mean_gain = dict.fromkeys(quickreduce.CODECS, 0.0)
    for title, drawn in inputs(comm.rank).items():
        values = drawn.astype(np.float16).reshape(shape)
        by_rank = comm.all_gather(values[None])
        exact = by_rank.sum(0, np.float64)
        cells = []
        for codec in CODECS:
            error = np.linalg.norm(comm.all_reduce(values.copy(), codec=codec) - exact)
            cells.append(f"{100 * error / np.linalg.norm(exact):#.3g} %")
            if codec in mean_gain:
                theirs = np.linalg.norm(quickreduce.all_reduce(by_rank, int(codec[1])) - exact)
                gain = 20 * np.log10(theirs / error)
                cells[-1] += f" ({gain:+.1f})"
                mean_gain[codec] += gain / len(WITH_OUTLIERS) if title in WITH_OUTLIERS else 0
        lines.append([title, *cells])
    means = (f"({mean_gain[codec]:+.1f})" if codec in mean_gain else "" for codec in CODECS)
    lines.append(["Mean gain of the last three", *means])
    if comm.rank == 0:
        print(markdown(lines))
    comm.close()


if __name__ == "__main__":
    main()
