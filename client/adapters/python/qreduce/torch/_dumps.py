"""Adds qreduce's calls to the flight recorder's dumps, in PyTorch's format."""

import functools
import json
import os
import pickle
import threading
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch._C import _distributed_c10d as bindings

from .._errors import Error, InvalidArgumentError
from ._recorder import Entry, Shapes, ring, setting

Trace = dict[str, Any]
Dump = Callable[..., bytes]

_FORMAT_VERSION = "2.10"
_OPTIONS = ("includeCollectives", "includeStackTraces", "onlyActive", "backend")
_has_written = False


def _type_names(shapes: Shapes) -> list[str]:
    """Names such as "Float", which PyTorch exposes only in a tensor's legacy type string."""
    return [_type_name(dtype) for _, dtype in shapes]


@functools.cache
def _type_name(dtype: torch.dtype) -> str:
    legacy: str = torch.empty(0, dtype=dtype, device="cpu").type()
    return legacy.rpartition(".")[2].removesuffix("Tensor")


def _described(entry: Entry, threads: dict[int | None, str], with_stack: bool) -> Trace:
    time_ns, log, number, title, inputs, outputs, on_gpu, timeout, thread, stack = entry
    has_ended = number <= (log.gpu_done if on_gpu else log.host_done)
    described = {
        "pg_id": log.id,
        "process_group": (log.name, log.description),
        "collective_seq_id": number,
        "p2p_seq_id": 0,
        "op_id": number,
        "profiling_name": f"qreduce:{title}",
        "input_sizes": [list(shape) for shape, _ in inputs],
        "input_dtypes": _type_names(inputs),
        "output_sizes": [list(shape) for shape, _ in outputs],
        "output_dtypes": _type_names(outputs),
        "state": "completed" if has_ended else "scheduled",
        "retired": has_ended,
        "time_created_ns": time_ns,
        "time_discovered_started_ns": None,
        "time_discovered_completed_ns": None,
        "timeout_ms": round(timeout * 1000),
        "thread_id": str(thread),
        "thread_name": threads.get(thread, ""),
        "is_p2p": False,
    }
    if with_stack:
        described["frames"] = [
            {"name": code.co_name, "filename": code.co_filename, "line": line}
            for code, line in stack or ()
        ]
    return described


def _add_calls(trace: Trace, asked: dict[str, Any], only_gpu: bool, is_json: bool) -> None:
    entries = [entry for entry in ring().copy() if entry[6] or not only_gpu]
    for log in {entry[1] for entry in entries}:
        log.poll_gpu()
        config = {"name": log.name, "desc": log.description, "ranks": str(log.global_ranks)}
        trace.setdefault("pg_config", {})[log.name] = config
        status = {
            "last_enqueued_collective": log.calls,
            "last_started_collective": -1,
            "last_completed_collective": max(log.host_done, log.gpu_done),
        }
        spelled = {key: str(value) if is_json else value for key, value in status.items()}
        trace.setdefault("pg_status", {})[str(log.id)] = spelled
    if asked.get("includeCollectives") is False:
        return
    threads = {thread.ident: thread.name for thread in threading.enumerate()}
    with_stack = not is_json and asked.get("includeStackTraces") is not False
    ours = [_described(entry, threads, with_stack) for entry in entries]
    ours = [entry for entry in ours if not (asked.get("onlyActive") and entry["retired"])]
    if not ours:
        return
    merged = sorted([*trace.get("entries", ()), *ours], key=lambda one: one["time_created_ns"])
    trace["entries"] = merged[-(ring().maxlen or 0) :]
    for record_id, entry in enumerate(trace["entries"]):
        entry["record_id"] = record_id


def _with_our_calls(original: Dump, only_gpu: bool, is_json: bool) -> Dump:
    names = [name for name in _OPTIONS if not (is_json and name == "includeStackTraces")]

    @functools.wraps(original)
    def dump(*arguments: Any, **named: Any) -> bytes:
        theirs, asked = original(*arguments, **named), dict(zip(names, arguments, strict=False))
        asked |= named
        if not ring() or asked.get("backend", "gloo") not in ("gloo", "qreduce"):
            return theirs
        trace = json.loads(theirs) if is_json else pickle.loads(theirs)
        _add_calls(trace, asked, only_gpu, is_json)
        return json.dumps(trace).encode() if is_json else pickle.dumps(trace)

    return dump


def _with_our_reset(original: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(original)
    def reset(*arguments: Any, **named: Any) -> None:
        original(*arguments, **named)
        ring().clear()

    return reset


def install() -> None:
    """Wraps PyTorch's dump and reset functions. Which exist depends on its release and build."""
    for name in ("_dump_fr_trace", "_dump_nccl_trace"):
        for form in (name, f"{name}_json"):
            if hasattr(bindings, form):
                dump = _with_our_calls(getattr(bindings, form), "nccl" in name, form != name)
                setattr(bindings, form, dump)
    for name in ("_reset_fr_trace", "_reset_fr_recording_nccl"):
        if hasattr(bindings, name):
            setattr(bindings, name, _with_our_reset(getattr(bindings, name)))


def _respell_as_nccl(entry: Trace) -> None:
    """Rewrites an entry for torchfrtrace, which knows only NCCL's names and no tensor lists."""
    title = entry["profiling_name"].removeprefix("qreduce:")
    entry["profiling_name"] = f"nccl:{'all_reduce_barrier' if title == 'barrier' else title}"
    sides = entry["input_sizes"], entry["output_sizes"]
    if title in ("all_gather", "reduce_scatter") and len(sides[0]) != len(sides[1]):
        parts = max(sides, key=len)
        parts[:] = [[len(parts), *parts[0]]]


def write_after_failure(failure: Error) -> None:
    """Writes the dump that NCCL's watchdog would write, once, if the environment asks for it."""
    global _has_written
    asked = setting("TORCH_FR_DUMP_ON_TIMEOUT", "TORCH_NCCL_DUMP_ON_TIMEOUT") or "0"
    if _has_written or not ring() or asked.lower() in ("0", "n", "no", "f", "false"):
        return
    if isinstance(failure, InvalidArgumentError):
        return
    _has_written = True
    trace: Trace = {"version": _FORMAT_VERSION, "entries": [], "pg_config": {}}
    _add_calls(trace, {}, False, False)
    for entry in trace["entries"]:
        _respell_as_nccl(entry)
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    prefix = setting("TORCH_FR_DUMP_TEMP_FILE", "TORCH_NCCL_DEBUG_INFO_TEMP_FILE")
    path = Path(f"{prefix or f'{cache}/torch/comm_lib_trace_rank_'}{ring()[-1][1].global_rank}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps(trace))
    except OSError as cause:
        warnings.warn(f"qreduce: the flight recorder's dump failed: {cause}", stacklevel=1)
