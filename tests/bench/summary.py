"""Turns the rows of comparison.csv into Markdown tables and plots."""

from collections.abc import Iterable, Sequence
from math import isnan, nan
from pathlib import Path
from statistics import geometric_mean

Row = dict[str, str]
KIB = 1 << 10
MIB = 1 << 20
LARGE = 64 * MIB
SIZES = (16 * KIB, 256 * KIB, 4 * MIB, 64 * MIB)
CODECS = ("q8", "q6", "q4", "q3", "fp8", "fp6")

# The lines of the main table and of the plots: a title, then which rows are meant.
SERIES = {
    "qreduce": {"case": "graph", "library": "qreduce", "memory": "plain"},
    "NCCL": {"case": "graph", "library": "nccl", "memory": "plain"},
    "qreduce, group buffers": {"case": "graph", "library": "qreduce", "memory": "group"},
    "NCCL, windows": {"case": "graph", "library": "nccl", "memory": "group"},
    "PyTorch": {"case": "torch"},
}


def matching(rows: Iterable[Row], **wanted: object) -> list[Row]:
    return [row for row in rows if all(row.get(key) == str(value) for key, value in wanted.items())]


def best_us(rows: Iterable[Row], **wanted: object) -> float:
    return min((float(row["time_us"]) for row in matching(rows, **wanted)), default=nan)


def limit_gbps(rows: Iterable[Row], name: str) -> float:
    return max((float(row["algbw_gbps"]) for row in matching(rows, library=name)), default=nan)


def size_name(size: int) -> str:
    return f"{size // MIB} MiB" if size >= MIB else f"{size // KIB} KiB"


def markdown(lines: Sequence[Sequence[object]]) -> str:
    lines = [lines[0], ["---"] * len(lines[0]), *lines[1:]]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def times_table(rows: list[Row], worlds: list[int]) -> str:
    lines: list[Sequence[object]] = [["Ranks", "Size", *SERIES]]
    for world in worlds:
        for size in SIZES:
            times = [best_us(rows, world=world, bytes=size, **who) for who in SERIES.values()]
            lines.append([world, size_name(size), *("" if isnan(t) else f"{t:.1f}" for t in times)])
    return markdown(lines)


def gain(rows: list[Row], worlds: list[int], own: str, *peers: str) -> str:
    """Over the fastest of the peers in each cell."""
    ratios = []
    for cell in ({"world": world, "bytes": size} for world in worlds for size in SIZES):
        ours = best_us(rows, **cell, **SERIES[own])
        theirs = [best_us(rows, **cell, **SERIES[peer]) / ours for peer in peers]
        ratios += sorted(ratio for ratio in theirs if not isnan(ratio))[:1]
    return f"{geometric_mean(ratios):.2f}×, least {min(ratios):.2f}×" if ratios else "not measured"


def each(values: Iterable[float], form: str) -> str:
    return " / ".join("-" if isnan(value) else form.format(value) for value in values)


def rate(rows: list[Row], case: str, world: int, passes: int, **wanted: object) -> float:
    return passes * LARGE / best_us(rows, case=case, world=world, bytes=LARGE, **wanted) / 1000


def results_table(rows: list[Row], worlds: list[int]) -> str:
    def over_nccl(**wanted: object) -> float:
        return best_us(rows, library="nccl", **wanted) / best_us(rows, library="qreduce", **wanted)

    copy, host_copy = limit_gbps(rows, "copy"), limit_gbps(rows, "host-copy")
    direct = (
        rate(rows, "graph", w, 2 * w, library="qreduce", memory="group") / copy for w in worlds
    )
    host = (rate(rows, "host", w, 3 * w - 2, codec="exact") for w in worlds)
    growth = best_us(rows, case="long", bytes=10 * LARGE) / best_us(rows, case="long", bytes=LARGE)
    lines = [
        ["Case", "Result"],
        ["Plain pointers, against NCCL", gain(rows, worlds, "qreduce", "NCCL")],
        [
            "Group buffers, against the faster of NCCL's windows and PyTorch",
            gain(rows, worlds, "qreduce, group buffers", "NCCL, windows", "PyTorch"),
        ],
        [f"Group buffers at 64 MiB, against a copy at {copy:.0f} GB/s", each(direct, "{:.0%}")],
        [
            "Eager calls at 16 KiB, against NCCL's",
            each((over_nccl(case="eager", world=w) for w in worlds), "{:.2f}×"),
        ],
        [
            "No MPS, 2 ranks, `daemon` executor, against NCCL: 16 KiB / 256 KiB / 4 MiB",
            each((over_nccl(case="daemon", bytes=size) for size in SIZES[:3]), "{:.1f}×"),
        ],
        [f"`host` link at 64 MiB, GB/s; a plain kernel has {host_copy:.0f}", each(host, "{:.0f}")],
    ]
    lines.append(["Time at 640 MiB against 64 MiB, 2 ranks", each([growth], "{:.1f}×")])
    return markdown(lines)


def codecs_table(rows: list[Row], worlds: list[int]) -> str:
    lines = [["Codec", "`host` link, against exact", "`peer` link, GB/s", "The same, heavy tails"]]
    for codec in CODECS:
        gains = (
            rate(rows, "host", w, 1, codec=codec) / rate(rows, "host", w, 1, codec="exact")
            for w in worlds
        )
        normal, heavy = (
            each((rate(rows, case, w, w, codec=codec) for w in worlds), "{:.0f}")
            for case in ("codecs", "tails")
        )
        lines.append([codec, each(gains, "{:.2f}×"), normal, heavy if "-" not in heavy else ""])
    return markdown(lines)


def worlds_of(rows: list[Row]) -> list[int]:
    return sorted({int(row["world"]) for row in rows} - {1})


def summarize(rows: list[Row]) -> str:
    worlds = worlds_of(rows)
    return "\n\n".join(table(rows, worlds) for table in (times_table, results_table, codecs_table))


def plot(rows: list[Row], folder: Path) -> None:
    """Writes time-against-size.png, with a panel for each number of ranks."""
    from matplotlib.figure import Figure

    worlds = worlds_of(rows)
    figure = Figure(figsize=(4 * len(worlds), 3.8), layout="constrained")
    panels = figure.subplots(1, len(worlds), sharey=True, squeeze=False)[0]
    for panel, world in zip(panels, worlds, strict=True):
        for title, style in zip(SERIES, ("C0o-", "C1o-", "C0s--", "C1s--", "C2s--"), strict=True):
            line = matching(rows, world=world, **SERIES[title])
            sizes = sorted({int(row["bytes"]) for row in line})
            times = [best_us(line, bytes=size) for size in sizes]
            panel.loglog(sizes, times, style, label=title, markersize=4)
        panel.set_title(f"{world} ranks")
        panel.set_xticks(SIZES, [size_name(size) for size in SIZES])
        panel.minorticks_off()
        panel.grid(alpha=0.3)
    panels[0].set_ylabel("µs a call, bf16 sum (lower is better)")
    panels[0].legend(fontsize="small")
    figure.savefig(folder / "time-against-size.png", dpi=100)
