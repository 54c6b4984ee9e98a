"""What docs/design.md says of the source: its layers, and the tables that fail the build."""

import re
import shutil

import pytest
from harness import ROOT, run

PROTO = ["proto/base", "proto/wire", "proto/shared"]
KERNELS = [*PROTO, "kernels/codec", "kernels/select", "kernels/api"]
GPU = ["device", "channel", "protocol", "fusion", "codec", "algorithm", "experts", "local", "host"]
DAEMON = ["service", "planning", "executor", "group"]
# From the bottom up. A folder may include itself and those before it in its stack.
STACKS = [
    [*KERNELS, "kernels/cpu"],
    [*KERNELS, *(f"kernels/gpu/{layer}" for layer in GPU)],
    [*KERNELS, *(f"daemon/{layer}" for layer in DAEMON), "daemon/attach", "daemon/control"],
    [*KERNELS, "daemon/service", "daemon/planning", "daemon/cli"],
    [*KERNELS, "client/core"],
    ["client/adapters"],
    ["client/tools/bench/reference"],
]
HEADER_ONLY = {"client/core/variables.h", "proto/base/quiet_thread.h", "proto/wire/codecs.h"}


def includes_of(folder):
    files = [
        file for file in (ROOT / folder).rglob("*") if file.suffix in (".h", ".cc", ".cu", ".cuh")
    ]
    assert files, folder
    found = {name for file in files for name in re.findall(r'#include "(.*/.*)"', file.read_text())}
    return {name for name in found if ".pb." not in name}


@pytest.mark.parametrize("folder", sorted({folder for stack in STACKS for folder in stack}))
def test_a_layer_includes_only_those_below_it(folder):
    stack = next(stack for stack in STACKS if folder in stack)
    below = tuple(f"{layer}/" for layer in stack[: stack.index(folder) + 1])
    others = {name for name in includes_of(folder) if not name.startswith(below)}
    assert others <= (HEADER_ONLY if folder == "client/adapters" else set())


@pytest.mark.parametrize("folder", ["proto", "kernels", "daemon", "client"])
def test_the_product_includes_nothing_of_the_tests(folder):
    assert [name for name in includes_of(folder) if name.startswith("tests/")] == []


CODECS, FORMATS = "proto/wire/codecs.h", "kernels/codec/codec.h"
TABLE, TYPES = "kernels/select/kernel_table.h", "proto/wire/types.h"
VALUE = (CODECS, "kFp6, kCount", "kFp6, kNew, kCount")
ROW = (CODECS, '"fp6", 6},', '"fp6", 6}, {Codec::kNew, "new", 4},')
FORMAT = (FORMATS, "case Codec::kQ4:", "case Codec::kNew: case Codec::kQ4:")


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        ([VALUE], "kCodecs lacks a row"),
        ([VALUE, ROW], "format_of() lacks a codec"),
        ([VALUE, ROW, FORMAT], None),
        ([(TYPES, "  kCount,", "  kNew, kCount,")], "the kernel table has no row"),
        ([(TABLE, "    add_copies();", "")], "the kernel table has no row"),
    ],
)
def test_a_forgotten_entry_fails_the_build(tmp_path, edits, message):
    for folder in ("proto", "kernels"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    for file, old, new in edits:
        text = (tmp_path / file).read_text()
        assert old in text
        (tmp_path / file).write_text(text.replace(old, new))
    source = tmp_path / "kernels/select/kernel_table.cc"
    result = run("g++", "-std=c++20", "-fsyntax-only", f"-I{tmp_path}", source)
    assert (result.returncode == 0) == (message is None), result.stderr
    assert (message or "") in result.stderr
