"""A Go program that cannot be reached runs as it would, and `sdp run` says why."""
import re
import shutil
import sys

import pytest

from go.toolchain import ONLY_X86_64, build
from programs.stage import Stage, installed
from support.build import built, settings_env
from support.processes import run

pytestmark = ONLY_X86_64

EXIT = bytes.fromhex("8b7c2408 b8e7000000 0f05 c3 cc")

# Runs its arguments under a seccomp filter that ends the process at ptrace.
KILL_AT_PTRACE = """
import ctypes, os, struct, sys
rules = ctypes.create_string_buffer(struct.pack(
    "HBBI" * 4, 0x20, 0, 0, 0, 0x15, 0, 1, 101, 6, 0, 0, 0x80000000, 6, 0, 0, 0x7fff0000))
libc = ctypes.CDLL(None)
assert libc.prctl(38, 1, 0, 0, 0) == 0
assert libc.prctl(22, 2, struct.pack("HP", 4, ctypes.addressof(rules))) == 0
os.execv(sys.argv[1], sys.argv[1:])
"""


def assert_left_alone(program, why, before=(), sdp=None, setting="yes"):
    with Stage(library=False) as stage:
        ended = run(stage.command([*before, sdp or built("sdp"), "run", f"--go={setting}", program,
                                   "deadlines_and_ends"]))
        assert re.search(f"is a Go program.*{why}.*stay on TCP", ended.stderr), ended.stderr
        assert stage.network.loopback_bytes() > int(ended.stdout.split()[-1]) > 0


def changed(kind, folder, pattern, replacement):
    original = build(kind).read_bytes()
    data, count = re.subn(pattern, lambda _match: replacement, original)
    assert count > 0 and len(data) == len(original)
    (folder / "changed").write_bytes(data)
    (folder / "changed").chmod(0o755)
    return folder / "changed"


@pytest.mark.parametrize("kind", ["static", "cgo"])
class TestEitherKind:
    def test_with_the_setting_off(self, kind):
        assert_left_alone(build(kind), "the setting go", setting="no")

    @pytest.mark.parametrize("version", ["go1.18", "go1.99"])
    def test_another_release(self, kind, tmp_path, version):
        program = changed(kind, tmp_path, rb"go1\.\d\d", version.encode())
        assert_left_alone(program, f"built with {version}")

    def test_other_code(self, kind, tmp_path):
        program = changed(kind, tmp_path, re.escape(EXIT), b"\x90" + EXIT[:-1])
        assert_left_alone(program, "runtime.exit does not look as expected")

    def test_a_missing_function(self, kind, tmp_path):
        program = changed(kind, tmp_path, rb"\.Syscall6\0", b".Syscall7\0")
        assert_left_alone(program, "Syscall6 does not look as expected")

    def test_without_the_guest(self, kind, tmp_path):
        for name in ("sdp", "libsdp.so"):
            shutil.copy(built(name), tmp_path)
        assert_left_alone(build(kind), "needs .*libsdp-go.so", sdp=tmp_path / "sdp")


def test_a_static_libc():
    assert_left_alone(build("cgo_static"), "libc of its own")


def test_a_program_that_can_load_plugins():
    assert_left_alone(build("cgo_plugins"), "plug-ins")


def test_a_static_program_that_is_traced_already():
    tracer = [installed("strace"), "-f", "--seccomp-bpf", "-e", "trace=mount", "-o", "/dev/null"]
    assert_left_alone(build("static"), "ptrace", before=tracer)


def test_a_static_program_where_ptrace_kills():
    assert_left_alone(build("static"), "seccomp", before=[sys.executable, "-c", KILL_AT_PTRACE])


def test_its_own_assembly():
    ended = run([built("sdp"), "run", "--go=yes", build("static", "own_assembly")], settings_env())
    assert ended.stdout == "written\n"
    assert "its own assembly code, in main.write" in ended.stderr


def test_other_programs_get_no_guest():
    maps = run([built("sdp"), "run", "--go=yes", "cat", "/proc/self/maps"], settings_env()).stdout
    assert "libsdp.so" in maps
    assert "libsdp-go.so" not in maps
