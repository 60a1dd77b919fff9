"""What ./dev package made, each outside the checkout. Run it as ./dev verify packages."""
import platform
import re

import pytest

from go.toolchain import build
from programs.stage import Stage
from support.build import BUILD, ROOT, plain_env
from support.processes import run
from tools.ends import sdp
from tools.test_install import assert_offloads_redis, unpack_archive, unpack_rpm

GLIBC = {"libc.so.6", "libm.so.6", "libdl.so.2", "libpthread.so.0", "librt.so.1"}


def made(suffix):
    [package] = BUILD.glob(f"libsdp?{sdp('--version').stdout.split()[1]}*{suffix}")
    return package


def assert_reaches_go(prefix):
    """Each kind has its own way in for libsdp-go.so, which is stripped here."""
    for kind in ("static", "cgo") if platform.machine() == "x86_64" else ():
        command = [prefix / "bin/sdp", "run", "--go=yes", build(kind), "many_goroutines"]
        with Stage(library=False) as stage:
            done = run(stage.command(command))
            assert done.stderr == ""
            assert stage.network.loopback_bytes() < int(done.stdout.split()[-1]) / 2


def test_the_deb(processes, tmp_path):
    run(["dpkg-deb", "--extract", made(".deb"), tmp_path])
    assert_offloads_redis(processes, tmp_path / "usr")
    assert_reaches_go(tmp_path / "usr")


@pytest.mark.parametrize("suffix, unpack", [(".rpm", unpack_rpm), (".tar.gz", unpack_archive)])
def test_the_others_need_only_glibc_2_28(processes, tmp_path, suffix, unpack):
    prefix = unpack(made(suffix), tmp_path / "root")
    assert (prefix / "lib/libsdp.so").exists()
    for file in prefix.rglob("*"):
        if not file.is_file() or not file.read_bytes().startswith(b"\x7fELF"):
            continue
        headers = run(["objdump", "-p", file]).stdout
        needed = set(re.findall(r"NEEDED +(lib\S+)", headers))
        assert needed <= GLIBC | {"libgcc_s.so.1"}, file
        assert not re.search(r"R(UN)?PATH|GLIBC_ABI", headers), file
        assert all(int(minor) <= 28 for minor in re.findall(r"GLIBC_2\.(\d+)", headers)), file
        # RHEL 8's libgcc is GCC 8's.
        assert all(int(major) <= 8 for major in re.findall(r" GCC_(\d+)", headers)), file
    assert_offloads_redis(processes, prefix)
    assert_reaches_go(prefix)


@pytest.mark.deadline(1900)
def test_a_clone(processes, tmp_path):
    clone = tmp_path / "clone"
    run(["git", "clone", ROOT.as_uri(), clone])
    run([clone / "dev", "build"], plain_env(SDP_BUILD=clone / "build"), seconds=1800)
    assert_offloads_redis(processes, clone / "build", "sdp")
