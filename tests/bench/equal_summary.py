"""The tables with as many multiprocessors as NCCL, from the rows of comparison.csv."""

from collections.abc import Sequence
from statistics import geometric_mean

from summary import (
    LARGE,
    MIB,
    SIZES,
    Row,
    best_us,
    each,
    markdown,
    matching,
    rate,
    size_name,
    worlds_of,
)

COLUMNS = {
    "All-reduce": ("all-reduce", "plain", 256 * MIB),
    "Group buffers / windows": ("all-reduce", "group", 256 * MIB),
    "All-reduce, 4 MiB": ("all-reduce", "plain", 4 * MIB),
    "Group buffers / windows, 4 MiB": ("all-reduce", "group", 4 * MIB),
    "Reduce-scatter": ("reduce-scatter", "plain", 256 * MIB),
    "All-gather": ("all-gather", "plain", 256 * MIB),
}


def equal_table(rows: list[Row]) -> str:
    rows = [*matching(rows, case="equal"), *matching(rows, case="equal-shares")]
    grids = sorted({(int(row["world"]), int(row["blocks"])) for row in rows})
    if not grids:
        return ""
    shown = {title: kind for title, kind in COLUMNS.items() if matching(rows, form=kind[0])}
    lines: list[Sequence[object]] = [["Ranks", "Multiprocessors", *shown]]
    gains = []
    for world, blocks in grids:
        own = matching(rows, world=world, blocks=blocks)
        rates = [
            [
                size / best_us(own, form=form, memory=memory, bytes=size, library=library) / 1000
                for library in ("qreduce", "nccl")
            ]
            for form, memory, size in shown.values()
        ]
        gains.append([ours / theirs for ours, theirs in rates])
        lines.append([world, blocks, *(each(pair, "{:.0f}") for pair in rates)])
    columns = zip(*gains, strict=True)
    means = (f"{geometric_mean(column):.2f}×, {min(column):.2f}×" for column in columns)
    return markdown([*lines, ["Mean, least", "", *means]])


def ring_table(rows: list[Row]) -> str:
    """NCCL's time is its best with any limit, since it may use fewer blocks than it is allowed."""
    rows = matching(rows, case="ring")
    lines: list[Sequence[object]] = [
        ["Ranks", "Multiprocessors", *map(size_name, SIZES), "Mean", "Least"]
    ]
    for world, blocks in sorted({(int(row["world"]), int(row["blocks"])) for row in rows}):
        own = matching(rows, world=world, blocks=blocks)
        times = {
            int(row["bytes"]): (
                float(row["time_us"]),
                best_us(rows, world=world, library="nccl", bytes=row["bytes"]),
            )
            for row in matching(own, library="qreduce")
        }
        gains = [theirs / ours for ours, theirs in times.values()]
        cells = (each(times[size], "{:.1f}") for size in SIZES)
        lines.append([world, blocks, *cells, f"{geometric_mean(gains):.2f}×", f"{min(gains):.2f}×"])
    return markdown(lines) if rows else ""


def limits_table(rows: list[Row]) -> str:
    worlds, groups = worlds_of(rows), matching(rows, case="groups")
    lines = [["Case", "Result"]]
    for blocks in (4, 32):
        rates = (rate(rows, "few", w, 3 * w - 2, blocks=blocks) for w in worlds)
        title = f"`host` link at {LARGE // MIB} MiB with {blocks} multiprocessors, GB/s"
        lines.append([title, each(rates, "{:.0f}")])
    ratios = [
        float(row["time_us"])
        / best_us(groups, library="qreduce", memory=row["memory"], bytes=row["bytes"])
        for row in matching(groups, library="last")
    ]
    if ratios:
        title = "The 32nd live group's time against the first's, 16 KiB to 64 MiB, 2 ranks"
        lines.append([title, f"{min(ratios):.2f}× to {max(ratios):.2f}×"])
    return markdown(lines)


def codecs_table(rows: list[Row]) -> str:
    rows = matching(rows, case="few-codecs")
    ways = {"qreduce": "plain", "scales": "column scales", "feedback": "feedback"}
    lines: list[Sequence[object]] = [["Ranks", "Multiprocessors", *ways.values()]]
    for world, blocks in sorted({(int(row["world"]), int(row["blocks"])) for row in rows}):
        own = matching(rows, world=world, blocks=blocks)
        rates = [
            [256 * MIB / best_us(own, library=way, codec=codec) / 1000 for codec in ("q8", "q4")]
            for way in ways
        ]
        cells = (each((of_rank / blocks for of_rank in pair), "{:.1f}") for pair in rates)
        lines.append([world, blocks, *cells])
    return markdown(lines) if rows else ""


def summarize_equal(rows: list[Row]) -> str:
    return "\n\n".join(
        (equal_table(rows), ring_table(rows), limits_table(rows), codecs_table(rows))
    )
