"""`sdp run` starts a program as a shell would, but for the library."""
import json
import os
import shutil
import signal
import subprocess
import sys

import pytest

from support.build import built, settings_env
from support.processes import run
from tools.ends import HOSTILE_NAME, PUPPET, End, assert_plain_text, sdp

BOTH_WAYS = pytest.mark.parametrize("summary", [[], ["--summary"]], ids=["exec", "summary"])


@BOTH_WAYS
def test_arguments_arrive_untouched(summary):
    words = ["--mode", "-h", "[a,b]", "", "{}", "stat", "--", "++", "a b"]
    for separator in ([], ["--"]):
        printed = sdp("run", *summary, *separator, "printf", "<%s>", *words).stdout
        assert printed == "".join(f"<{word}>" for word in words)


@BOTH_WAYS
@pytest.mark.parametrize("command, status", [
    (["sh", "-c", "exit 42"], 42), (["sh", "-c", "kill -TERM $$"], -signal.SIGTERM),
    (["no-such-program"], 127), ([os.devnull], 126)])
def test_it_ends_as_the_program_does(summary, command, status):
    assert sdp("run", *summary, *command, check=False).returncode == status


@BOTH_WAYS
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1])
def test_signals_reach_the_program(processes, summary, number):
    script = f"trap 'exit 7' {int(number)}; echo ready; while :; do sleep 0.05; done"
    process = processes.start([built("sdp"), "run", *summary, "sh", "-c", script], settings_env(),
                              stdout=subprocess.PIPE)
    assert process.stdout.readline() == b"ready\n"
    process.send_signal(number)
    assert process.wait() == 7


def test_flags_become_settings_and_other_preloads_stay():
    env = {**settings_env(mode="srcavail"), "LD_PRELOAD": f"libm.so.6 {built('libsdp.so')}"}
    printed = sdp("run", "--mode=bcopy", "--srcavail-threshold", "1M", "printenv", "LD_PRELOAD",
                  "LIBSDP_MODE", "LIBSDP_SRCAVAIL_THRESHOLD", env=env).stdout
    assert printed.splitlines() == [f"libm.so.6:{built('libsdp.so')}", "bcopy", "1M"]


def test_it_finds_its_library_in_a_folder_with_a_space(tmp_path):
    folder = tmp_path / "my tools"
    folder.mkdir()
    for name in ("sdp", "libsdp.so"):
        shutil.copy(built(name), folder)
    maps = run([folder / "sdp", "run", "cat", "/proc/self/maps"], settings_env()).stdout
    assert f"{folder}/libsdp.so" in maps


def test_it_refuses_to_start_on_a_bad_setting(tmp_path):
    (tmp_path / "conf").write_text("\nuse both sever * *:*\n")
    for words, cause in ((["--config", tmp_path / "conf"], "conf:2: the role"),
                         (["--config", tmp_path / "absent"], "No such file"),
                         (["--mode", "bcpy"], "--mode: mode must be")):
        result = sdp("run", *words, "echo", "started", check=False)
        assert (result.returncode, result.stdout) == (125, "")
        assert cause in result.stderr


@pytest.mark.parametrize("source, flags, warning", [
    ("", ["-static"], "statically linked"),
    ('[[gnu::section(".go.buildinfo"), gnu::used]] char mark = 1;', [], "a Go program"),
    ("", [], None)])
def test_it_warns_of_a_program_that_cannot_offload(tmp_path, source, flags, warning):
    program, script = tmp_path / "program", tmp_path / "script"
    run(["c++", "-x", "c++", "-", "-o", program, *flags], input=source + "int main() {}")
    script.write_text(f"#!{program}\n")
    script.chmod(0o755)
    for path in (program, script):
        printed = sdp("run", path).stderr
        assert warning in printed if warning else printed == ""


def test_it_warns_of_a_setuid_program(tmp_path):
    program = shutil.which("mount")
    if os.geteuid() == 0:
        program = shutil.copy("/bin/true", tmp_path)
        os.chown(program, 65534, -1)
        os.chmod(program, 0o4755)
    assert "is setuid" in sdp("run", program, "--version").stderr


def test_a_hostile_program_name_stays_text():
    assert_plain_text(sdp("run", HOSTILE_NAME, check=False).stderr)


def test_the_summary_covers_descendants_even_if_they_are_killed(processes):
    server = End(processes)
    port = server.do("listen()")
    server.begin("accept(); answer(5000, 10)\nfor _ in range(100): accept(); answer(1, 1)")
    script = f"""
connect({port}); ask(5000, 10); s.close()
for _ in range(100):
    if os.fork() == 0: connect({port}); ask(1, 1); os.kill(os.getpid(), 9)
    os.wait()"""
    printed = sdp("run", "--summary", sys.executable, PUPPET, input=json.dumps(script)).stderr
    assert "1 of 101 connections offloaded" in printed
    assert "100 stayed on TCP (not_busy)" in printed
    assert "by bcopy" in printed
    assert "went back" not in printed


def test_the_summary_tells_of_a_hand_back(processes):
    server = End(processes)
    port = server.do("listen()")
    server.begin("accept(); answer(5000, 10)")
    script = f"connect({port}); ask(5000, 10); libc.fdopen(s.fileno(), b'r')"
    printed = sdp("run", "--summary", sys.executable, PUPPET, input=json.dumps(script)).stderr
    assert "1 of 1 connection offloaded" in printed
    assert "1 of those went back to TCP (stdio)" in printed
