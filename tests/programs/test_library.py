import re

from harness import BUILD, ROOT, run

LIBRARY = BUILD / "lib/libqreduce.so"


def symbols(library, *flags):
    lines = run("nm", "--dynamic", *flags, library).stdout.splitlines()
    return {line.split()[-1].split("@")[0] for line in lines}


def test_it_exports_the_headers_functions_and_nothing_else():
    header = (ROOT / "client/include/qreduce.h").read_text()
    assert symbols(LIBRARY, "--defined-only") == set(re.findall(r"QR_API [^(]*(qr_\w+)\(", header))


def test_it_needs_only_the_c_and_cpp_runtimes_and_highway():
    needed = re.findall(r"NEEDED\s+(lib[\w+]+)", run("objdump", "-p", LIBRARY).stdout)
    assert "libc" in needed
    assert set(needed) <= {"libc", "libm", "libgcc_s", "libstdc++", "libhwy"}


def test_it_cannot_exit_or_install_a_signal_handler():
    imported = symbols(LIBRARY, "--undefined-only")
    assert "connect" in imported
    assert not imported & {"exit", "_exit", "signal", "sigaction"}
