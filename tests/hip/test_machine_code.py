"""Reads the AMD kernels' machine code, which is all that can be checked without such a GPU."""

import json
import os
import re
import shlex
import shutil
import struct
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ["QREDUCE_BUILD"])
(COMPILE,) = (
    shlex.split(entry["command"])
    for entry in json.loads((BUILD / "compile_commands.json").read_text())
    if entry["file"].endswith("hip/hand_off.cu")
)

# From the code sequences of LLVM's AMDGPU memory model, at system scope.
MODELS = {
    "gfx90a": {
        "load": " glc",
        "store": "",
        "streaming": "(?: glc)? slc",
        "write_back": "buffer_wbl2",
        "invalidate": "buffer_invl2",
    },
    "gfx942": {
        "load": " sc0 sc1",
        "store": " sc0 sc1",
        "streaming": " nt",
        "write_back": "buffer_wbl2 sc0 sc1",
        "invalidate": "buffer_inv sc0 sc1",
    },
}
TARGETS = [target for target in MODELS if f"--offload-arch={target}" in COMPILE]


def output(*command):
    return subprocess.check_output([str(word) for word in command], text=True)


def llvm(tool, *arguments):
    return output(output(COMPILE[0], f"-print-prog-name={tool}").strip(), *arguments)


def code_objects(library, target):
    data = library.read_bytes()
    for bundle in re.finditer(b"__CLANG_OFFLOAD_BUNDLE__", data):
        at = bundle.end() + 8
        for _ in range(*struct.unpack_from("Q", data, bundle.end())):
            offset, size, name_size = struct.unpack_from("3Q", data, at)
            at += 24 + name_size
            if data[at - name_size : at].endswith(target.encode()):
                yield data[bundle.start() + offset :][:size]


def kernels_in(code_object):
    """For each collective, one line for each of its memory accesses, waits and barriers."""
    listing = llvm("llvm-objdump", "-d", "--demangle", code_object)
    parts = re.split(r"^[0-9a-f]+ <(.*)>:$", listing, flags=re.M)
    wanted = r"^\s+((?:buffer_|global_|flat_|s_barrier|s_waitcnt vmcnt\(0\)).*?)\s*//"
    return {
        name: "".join(f"{line}\n" for line in re.findall(wanted, body, flags=re.M))
        for name, body in zip(parts[1::2], parts[2::2], strict=True)
        if "collective" in name
    }


def faults(name, code, target):
    model = MODELS[target]
    wait = r"(?:s_waitcnt.*\n)+"

    def data(access, bits, width=4):
        address = "(?:buffer|global)" if bits == model["streaming"] else "buffer"
        return rf"{address}_{access}_dwordx{width} .*(?:offen|off|\])(?: offset:-?\d+)?{bits}\n"

    def word(access):
        return rf"global_{access}_dwordx2 .*{model[access]}\n"

    needed = {"a flag's load": word("load"), "a flag's store": word("store")}
    if "ZeroCopy" not in name:
        needed["a 16-byte load of the input"] = data("load", model["streaming"])
        needed["a 16-byte store of the output"] = data("store", model["streaming"])
    if "LlProtocol" not in name:
        release = rf"{model['write_back']}\n{wait}{word('store')}"
        # q3's widest plane has 8 bytes a thread.
        width = 2 if "(qr::Codec)5" in name else 4
        needed["a 16-byte load of a peer's data"] = data("load", model["load"], width)
        needed["a 16-byte store for a peer"] = data("store", model["store"], width)
        needed["the acquire"] = rf"{word('load')}{wait}{model['invalidate']}\n"
        needed["the release"] = release
        addressing = r"(?:global_load.*\n|s_waitcnt.*\n)*"
        needed["each wave's wait"] = rf"{wait}s_barrier\n{addressing}{release}"
    missing = [what for what, pattern in needed.items() if not re.search(pattern, code)]
    if re.search(r"buffer_wbl2.*\n(?!s_waitcnt)", code):
        missing.append("the wait for a write-back")
    return missing


@pytest.fixture(scope="module", params=TARGETS)
def built(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    for number, code in enumerate(code_objects(BUILD / "lib/libqreduce_hip.so", request.param)):
        (folder / f"{number}.co").write_bytes(code)
    return request.param, sorted(folder.iterdir())


def test_every_kernel_has_its_wide_accesses_scope_bits_and_waits(built):
    target, files = built
    kernels = {name: code for file in files for name, code in kernels_in(file).items()}
    assert len(kernels) > 100
    found = {name: faults(name, code, target) for name, code in kernels.items()}
    assert {name: missing for name, missing in found.items() if missing} == {}


def test_no_kernel_uses_scratch_memory_or_spills_a_vector_register(built):
    notes = "".join(llvm("llvm-readelf", "--notes", file) for file in built[1])
    assert set(re.findall(r"\.vgpr_spill_count:\s+(\d+)", notes)) == {"0"}
    # LLVM may keep the frame of a removed spill of 4 or 8 scalars. Nothing must touch it.
    assert set(re.findall(r"\.private_segment_fixed_size:\s+(\d+)", notes)) <= {"0", "20", "36"}
    for file in built[1]:
        assert not re.search(r"\sscratch_|\sbuffer_\w+ \S+, off,", llvm("llvm-objdump", "-d", file))


def test_every_kernel_keeps_subnormals(built):
    descriptors = "".join(llvm("llvm-objdump", "-D", "-j", ".rodata", file) for file in built[1])
    assert set(re.findall(r"float_denorm_mode_\w+ (\d)", descriptors)) == {"3"}


PROBE = """
#include "kernels/gpu/algorithm/instantiate.cuh"
using namespace qr::gpu;
using Sum = FloatSum<F32, true>;
void (*kernels[])(KernelArgs) = {
    collective<TwoShot<Primitives<Sum, SimpleProtocol<>, Shape<2, 2>>>, 2>,
    collective<ZeroCopy<Sum, Shape<2, 2>>, 2>};
"""


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("file", "old", "new", "fault"),
    [
        ("gpu/protocol/step_flags.cuh", "finish_own_accesses();", "", "each wave's wait"),
        ("gpu/channel/peer_channel.cuh", "store_release(", "store_relaxed(", "the release"),
        ("gpu/channel/peer_channel.cuh", "load_acquire(", "load_relaxed(", "the acquire"),
        ("hip/intrinsics.cuh", ": kSharedLoad", ": 0", "a 16-byte load of a peer's data"),
    ],
)
def test_the_check_notices_a_missing_fence(tmp_path, target, file, old, new, fault):
    shutil.copytree(ROOT / "kernels", tmp_path / "kernels")
    changed = tmp_path / "kernels" / file
    assert old in changed.read_text()
    changed.write_text(changed.read_text().replace(old, new))
    (tmp_path / "probe.cu").write_text(PROBE)

    flags = [word for word in COMPILE[1 : COMPILE.index("-o")] if "offload-arch" not in word]
    own = [f"-I{tmp_path}", f"-I{tmp_path}/kernels/hip", f"--offload-arch={target}"]
    device_only = [
        "--cuda-device-only",
        "--no-gpu-bundle-output",
        "-w",
        "-o",
        tmp_path / "probe.co",
    ]
    output(COMPILE[0], *own, *flags, *device_only, "-x", "hip", "-c", tmp_path / "probe.cu")
    kernels = kernels_in(tmp_path / "probe.co")
    assert any(fault in faults(name, code, target) for name, code in kernels.items())
