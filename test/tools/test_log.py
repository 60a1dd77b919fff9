"""The log's levels and files, and what it refuses to write to."""
import os
import re
import subprocess
import tempfile
from pathlib import Path

import pytest

from tools.ends import HOSTILE_NAME, End, Pair, assert_plain_text

# Root's log goes elsewhere, so under root the puppet becomes this user.
USER = os.geteuid() or 54321
STAYS = "stays on TCP (rule)"


@pytest.fixture
def folder():
    """One that any user may write to."""
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o1777)
        (Path(name) / "conf").write_text("use tcp client * *:*\n")
        yield Path(name).resolve()


def log_a_line(processes, folder, destination, level=7, prepare="None", **options):
    settings = {"config_file": folder / "conf", "log_level": level, "log_destination": destination}
    client = End(processes, settings, **options)
    client.do(prepare)
    Pair(End(processes, None), client).talk(times=1)
    client.process.stdin.close()
    assert client.process.wait() == 0
    return client.process


def log_as_user(processes, folder):
    log_a_line(processes, folder, f"file {folder}/sdp", prepare=f"os.setuid({USER})")


def test_levels_choose_what_is_logged(processes, folder):
    for level, logged in ((7, True), (8, False)):
        process = log_a_line(processes, folder, "stderr", level, stderr=subprocess.PIPE)
        assert (STAYS in process.stderr.read()) == logged


def test_a_hostile_program_name_stays_text(processes, folder):
    process = log_a_line(processes, folder, "stderr", name=HOSTILE_NAME, stderr=subprocess.PIPE)
    printed = process.stderr.read()
    assert_plain_text(printed)
    assert printed.startswith(r'a"b\c\x0ad\x1b[2J')


@pytest.mark.parametrize("prepare", [
    "out, into = os.pipe(); os.close(out)",
    "out, into = os.pipe(); os.write(into, bytes(__import__('fcntl').fcntl(into, 1032)))  # full"])
def test_a_broken_or_full_pipe_does_not_stop_the_program(processes, folder, prepare):
    signals = "import signal; signal.signal(signal.SIGPIPE, signal.SIG_DFL)"
    process = log_a_line(processes, folder, "stderr",
                         prepare=f"{signals}\n{prepare}\nos.dup2(into, 2)")
    assert process.returncode == 0


def test_a_users_log_goes_in_a_folder_of_its_own(processes, folder):
    log_as_user(processes, folder)
    log = folder / f"sdp.{USER}/log"
    assert re.match(r"\d{4}-\d\d-\d\dT[\d:.]{12}Z python3?\S*\[\d+\]: libsdp: ", log.read_text())
    assert STAYS in log.read_text()
    assert (log.stat().st_mode | log.parent.stat().st_mode) & 0o077 == 0


@pytest.mark.parametrize("planted", ["folder link", "file link", "hard link"])
def test_a_planted_link_is_not_followed(processes, folder, planted):
    own, victim = folder / f"sdp.{USER}", folder / "victim/log"
    victim.parent.mkdir()
    victim.write_text("precious")
    if planted == "folder link":
        own.symlink_to(victim.parent)
    else:
        own.mkdir()
        (os.symlink if planted == "file link" else os.link)(victim, own / "log")
    for path in (own, victim.parent, victim):
        os.chown(path, USER, -1, follow_symlinks=False)
    log_as_user(processes, folder)
    assert victim.read_text() == "precious"
