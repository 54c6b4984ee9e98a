"""Reads the NVIDIA kernels' machine code for their scopes, which one GPU cannot tell apart."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
from harness import BUILD, LIB, must_run

(COMPILE,) = (
    shlex.split(entry["command"])
    for entry in json.loads((BUILD / "compile_commands.json").read_text())
    if entry["file"].endswith("/exact_kernels.cu") and "nvcc" in entry["command"]
)
NVCC = next(Path(word) for word in COMPILE if word.endswith("nvcc"))
CUOBJDUMP = shutil.which("cuobjdump", path=NVCC.parent) or shutil.which("cuobjdump")

pytestmark = pytest.mark.skipif(CUOBJDUMP is None, reason="there is no cuobjdump")

FLAG_LOAD, FLAG_STORE = "LDG.E.64.STRONG.SYS", "STG.E.64.STRONG.SYS"
# A fence before the store; and after the load, the invalidation of L1.
RELEASE, ACQUIRE = f"MEMBAR.ALL.SYS {FLAG_STORE}", f"{FLAG_LOAD} CCTL.IVALL"


def collectives_in(file):
    """For each architecture's copy of each, its accesses to global memory and its fences."""
    listing = must_run(CUOBJDUMP, "--dump-sass", file).stdout
    parts = re.split(r"^\s+Function : (.*)$", listing, flags=re.M)
    return [
        (name, " ".join(re.findall(r" ((?:LDG|STG|MEMBAR|CCTL\.IV)[\w.]*)", body)))
        for name, body in zip(parts[1::2], parts[2::2], strict=True)
        if "collective" in name
    ]


def faults(name, code):
    needed = {"a flag's load": (FLAG_LOAD, 1), "a flag's store": (FLAG_STORE, 1)}
    if "LlProtocol" in name:
        needed["a load of data with its flags"] = ("LDG.E.128.STRONG.SYS", 1)
        needed["a store of data with its flags"] = ("STG.E.128.STRONG.SYS", 1)
    else:
        # The zero-copy form has a pair at its entry too.
        pairs = 2 if "ZeroCopy" in name else 1
        needed |= {"the release": (RELEASE, pairs), "the acquire": (ACQUIRE, pairs)}
    missing = [what for what, (text, least) in needed.items() if code.count(text) < least]
    if re.search(r"MEMBAR\.\w+\.(?!SYS)", code):
        missing.append("a fence's scope")
    return missing


def test_every_kernel_has_its_flags_and_fences_at_system_scope():
    kernels = collectives_in(LIB / "libqreduce_cuda.so")
    assert len(kernels) > 100
    assert [(name, faults(name, code)) for name, code in kernels if faults(name, code)] == []


def test_no_access_has_an_odd_descriptor_register():
    """ptxas 13.0 emits one for some cp.async with a cache hint. It is an illegal instruction."""
    listing = must_run(CUOBJDUMP, "--dump-sass", LIB / "libqreduce_cuda.so").stdout
    assert "LDGSTS" in listing
    assert re.findall(r".*desc\[UR\d*[13579]\].*", listing) == []


PROBE = """
#include "kernels/gpu/algorithm/instantiate.cuh"
using namespace qr::gpu;
using Sum = FloatSum<F32, true>;
void (*kernels[])(KernelArgs) = {
    collective<TwoShot<Primitives<Sum, SimpleProtocol<>, Shape<1, 2>>>, 2>,
    collective<OneShot<Primitives<Sum, LlProtocol, Shape<1, 2>>>, 2>,
    collective<ZeroCopy<Sum, Shape<1, 2>>, 2>};
"""


@pytest.fixture(scope="module")
def ptx(tmp_path_factory):
    source = tmp_path_factory.mktemp("probe") / "probe.cu"
    source.write_text(PROBE)
    flags = [word for word in COMPILE if word.startswith(("-I", "-D", "-std", "--expt"))]
    must_run(NVCC, *flags, "-arch=sm_90", "--ptx", source, "-o", source.with_suffix(".ptx"))
    return source.with_suffix(".ptx").read_text()


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ("st.release.sys.global.u64", "st.relaxed.sys.global.u64", "the release"),
        ("st.release.sys", "st.release.gpu", "a fence's scope"),
        ("ld.acquire.sys", "ld.relaxed.sys", "the acquire"),
        ("ld.acquire.sys", "ld.acquire.gpu", "the acquire"),
        ("ld.relaxed.sys.global.v2", "ld.relaxed.gpu.global.v2", "a load of data with its flags"),
        ("st.relaxed.sys.global.v2", "st.relaxed.gpu.global.v2", "a store of data with its flags"),
    ],
)
def test_the_check_notices_a_weaker_access(ptx, tmp_path, old, new, fault):
    assert old in ptx
    (tmp_path / "probe.ptx").write_text(ptx.replace(old, new))
    must_run(NVCC, "-arch=sm_90", "--cubin", "probe.ptx", cwd=tmp_path)
    assert any(fault in faults(*kernel) for kernel in collectives_in(tmp_path / "probe.cubin"))
