import os
import re

import pytest
from harness import BUILD, ROOT, must_run, run

EXAMPLE = ROOT / "client/examples/all_reduce.c"
PROJECT = f"""
cmake_minimum_required(VERSION 3.20)
project(outside C)
find_package(qreduce 0.1 REQUIRED)
add_executable(app {EXAMPLE})
target_link_libraries(app qreduce::qreduce)
"""

# All changes go to overlays, which end with the mount namespace.
LIFE = """
set -ex
mount -t tmpfs none "$PWD/layers"
mount -t tmpfs none /run
for top in etc usr var; do
  layer=$PWD/layers/$top
  mkdir $layer $layer.work
  mount -t overlay none -o lowerdir=/$top,upperdir=$layer,workdir=$layer.work /$top || exit 77
done
rm -f /etc/dpkg/dpkg.cfg.d/*
dpkg -i old/*.deb
id qreduce
test -L /etc/systemd/system/sockets.target.wants/qreduce.socket
qreduced --check-config
cc "$1" $(pkg-config --cflags --libs qreduce) -o app
qreduce run --mpi -- ./app 0 1
qreduce run -- mpirun -np 2 qreduce-bench -e 64K

echo '# mine' >>/etc/qreduce/qreduced.toml
dpkg -i new/*.deb
dpkg-query --show qreduce | grep 0.1.999
grep mine /etc/qreduce/qreduced.toml
qreduce run -- qreduce doctor

dpkg --purge $(for package in new/*.deb; do dpkg-deb --field "$package" Package; done)
test -z "$(find layers/etc layers/usr \\( -name '*qreduce*' -o -name 'libqr_*' \\) ! -type c)"
"""


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    must_run("cmake", "--install", BUILD, "--prefix", folder)
    return folder


def test_an_outside_project_builds_with_cmake_or_pkg_config(prefix, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    must_run("cmake", "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}", "-B", "out", cwd=tmp_path)
    must_run("cmake", "--build", "out", cwd=tmp_path)
    flags = must_run("pkg-config", "--cflags", "--libs", prefix / "lib/pkgconfig/qreduce.pc").stdout
    must_run("cc", EXAMPLE, *flags.split(), f"-Wl,-rpath,{prefix}/lib", "-o", tmp_path / "app")
    for app in (tmp_path / "out/app", tmp_path / "app"):
        assert "the sum is 1" in must_run(prefix / "bin/qreduce", "run", "--", app, 0, 1).stdout


def test_the_benchmark_is_installed_and_the_simulator_is_not(prefix):
    bench = ("mpirun", "-np", 2, prefix / "bin/qreduce-bench", "-e", "64K")
    assert "# wrong values: 0" in must_run(prefix / "bin/qreduce", "run", "--", *bench).stdout
    binaries = [*prefix.glob("bin/*"), *prefix.glob("lib/*.so*")]
    assert [file for file in binaries if re.search("simulat|mutant|test", file.name)] == []


def test_systemd_finds_the_units_sound_and_hardened(prefix):
    units = prefix / "lib/systemd/system"
    service = units / "qreduce.service"
    verified = must_run("systemd-analyze", "verify", "--man=no", *units.iterdir())
    assert verified.stdout + verified.stderr == ""
    report = must_run("systemd-analyze", "security", "--offline=true", service).stdout
    assert float(re.search(r"exposure level for qreduce.service: ([\d.]+)", report)[1]) <= 3


def test_the_packages_install_upgrade_and_leave_nothing_behind(tmp_path):
    if os.getuid() != 0 or run("unshare", "--mount", "true").returncode != 0:
        pytest.skip("this needs root, and the right to mount")
    for folder, version in (("old", "0.1.0"), ("new", "0.1.999")):
        must_run("cpack", "-B", tmp_path / folder, "-R", version, cwd=BUILD)
    (tmp_path / "layers").mkdir()
    result = run("unshare", "--mount", "bash", "-c", LIFE, "-", EXAMPLE, cwd=tmp_path)
    if result.returncode == 77:
        pytest.skip("this needs overlayfs")
    assert result.returncode == 0, result.stderr
    assert "warning" not in result.stderr
