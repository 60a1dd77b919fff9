"""Programs built with sanitizers or _FORTIFY_SOURCE: no false alarm, and no lost one."""
import functools
import subprocess

import pytest

from support.build import ROOT, built, library_env, plain_env, settings_env
from support.processes import run

# GCC's sanitizer runtimes are libraries, which the loader puts behind ours; Clang's are linked in.
COMPILERS = ["g++", "clang++"]


@functools.cache
def launcher():
    """Older sanitizer runtimes cannot start under newer kernels' wider address randomisation."""
    return ["setarch", "-R"] if subprocess.call(["setarch", "-R", "true"]) == 0 else []


@pytest.fixture
def build(tmp_path):
    def build_with(compiler, *flags):
        run([compiler, "-std=c++20", "-O1", "-pthread", f"-I{ROOT}", *flags,
             ROOT / "test/programs/instrumented.cpp", "-o", tmp_path / "program"])
        return tmp_path / "program"
    return build_with


def outcome(command, env):
    result = run([*launcher(), *command], env, seconds=30, check=False)
    return result.returncode, result.stdout.strip(), result.stderr


def under_sdp_run(*command, **settings):
    return outcome([built("sdp"), "run", *command], settings_env(**settings))


@pytest.mark.parametrize("compiler, flag, alarm", [
    *((compiler, "-fsanitize=address", "heap-buffer-overflow") for compiler in COMPILERS),
    *((compiler, "-fsanitize=undefined", None) for compiler in COMPILERS),
    ("g++", "-D_FORTIFY_SOURCE=2", "buffer overflow detected")])
def test_it_offloads(build, compiler, flag, alarm):
    program = build(compiler, "-U_FORTIFY_SOURCE", flag)
    assert outcome([program], plain_env()) == (0, "tcp", "")
    assert outcome([program], library_env()) == (0, "sdp", "")
    for mode in ("srcavail", "sinkavail"):
        assert under_sdp_run(program, mode=mode) == (0, "sdp", "")
    if alarm:
        status, _, report = under_sdp_run(program, "overflow")
        assert status != 0 and alarm in report


def test_a_program_with_sanitizer_options_of_its_own_starts(build):
    assert under_sdp_run(build("g++", "-fsanitize=address", "-DOWN_OPTIONS")) == (0, "sdp", "")


@pytest.mark.parametrize("compiler", COMPILERS)
def test_the_thread_sanitizer_is_left_undisturbed(build, compiler):
    program = build(compiler, "-fsanitize=thread")
    assert outcome([program], plain_env()) == (0, "tcp", "")
    assert outcome([program], library_env(offload_after=0)) == (0, "tcp", "")
    status, carrier, warning = under_sdp_run(program)
    assert (status, carrier) == (0, "tcp")
    assert "is built with ThreadSanitizer, so its connections stay on TCP" in warning
