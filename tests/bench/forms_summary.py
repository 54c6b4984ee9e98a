"""The tables of the other collectives and the fused forms, from the rows of comparison.csv."""

from collections.abc import Sequence
from math import isnan
from statistics import geometric_mean

from summary import SIZES, Row, best_us, each, limit_gbps, markdown, matching, size_name, worlds_of

COLLECTIVES = ("reduce-scatter", "all-gather", "broadcast", "reduce", "all-to-all")
FUSED = ("gather-rows", "scatter-rows", "norm", "split-k")
SLABS = 4


def forms_table(rows: list[Row], forms: Sequence[str], peer: str) -> str:
    worlds = worlds_of(rows)
    lines = [["Form", "Mean", "Least", *(f"{size_name(size)}, µs" for size in SIZES)]]
    for form in forms:
        own = matching(rows, case="forms", form=form, library="qreduce")
        theirs = matching(rows, case="forms", form=form, library=peer)
        ratios = [
            best_us(theirs, world=row["world"], bytes=row["bytes"]) / float(row["time_us"])
            for row in own
        ]
        if not ratios or any(map(isnan, ratios)):
            continue
        times = (
            each((best_us(own, world=w, bytes=size) for w in worlds), "{:.1f}") for size in SIZES
        )
        lines.append([form, f"{geometric_mean(ratios):.2f}×", f"{min(ratios):.2f}×", *times])
    return markdown(lines)


def alone_table(rows: list[Row]) -> str:
    copy = limit_gbps(rows, "copy")
    lines = [["By itself, at 64 MiB", "µs", "Of the copy's rate"]]
    for title, case, form, passes in (
        (f"Split-K of {SLABS} slabs", "alone", "split-k", 2 * SLABS + 1),
        ("Permutation, rows of 128 bytes", "alone", "permute", 2),
        ("Permutation, rows of 130 bytes", "ragged", "permute", 2),
        ("Permutation in place, rows of 128 bytes", "alone", "permute-in-place", 2),
    ):
        for row in matching(rows, case=case, form=form, library="qreduce"):
            share = passes * float(row["algbw_gbps"]) / copy
            lines.append([title, f"{float(row['time_us']):.1f}", f"{share:.0%}"])
    return markdown(lines)


def summarize_forms(rows: list[Row]) -> str:
    tables = (forms_table(rows, COLLECTIVES, "nccl"), forms_table(rows, FUSED, "separate"))
    return "\n\n".join((*tables, alone_table(rows)))
