"""Under `sdp run`, a Go program does just what it does alone, while its bytes stay off TCP."""
import os
import random
import re
import shutil
from pathlib import Path

import pytest

from go.toolchain import ONLY_X86_64, build
from programs.stage import Stage
from support.build import built
from support.processes import run

pytestmark = ONLY_X86_64

EVERY_KIND = pytest.mark.parametrize("kind", ["static", "pie", "cgo", "cgo_pie_lld"])
REACH = (built("sdp"), "run", "--go=yes")


def compare(kind, scenario):
    program = build(kind)
    with Stage(library=False) as stage:
        alone = run(stage.command([program, scenario])).stdout
    with Stage(library=False) as stage:
        reached = run(stage.command([*REACH, program, scenario]))
        assert (reached.stdout, reached.stderr) == (alone, "")
        # No single load of 8 MB may have gone by TCP.
        assert int(alone.split()[-1]) >= 8_000_000
        assert stage.network.loopback_bytes() < 4_000_000


@EVERY_KIND
@pytest.mark.parametrize("scenario", [
    "many_goroutines", "splice_and_sendfile", "deadlines_and_ends", "large_results",
    "children_get_sockets", "forked_children_get_sockets", "children_disturb_no_other_socket",
    "starts_itself", "becomes_itself", "signals_during_calls", "profiles_keep_their_stacks",
    "threads_end", "all_threads_make_a_call", "multipath_listener"])
def test_it_behaves_as_on_tcp(kind, scenario):
    compare(kind, scenario)


@EVERY_KIND
@pytest.mark.skipif(os.geteuid() != 0, reason="it changes its user")
def test_no_thread_stays_root(kind):
    compare(kind, "all_threads_change_user")


@pytest.mark.parametrize("kind", ["static", "pie"])
def test_a_filter_that_suits_go_alone_kills_nothing(kind):
    compare(kind, "threads_start_under_a_filter")


def test_a_multipath_listener_under_conntrack_is_told_the_remedy():
    with Stage(library=False) as stage:
        stage.network.load_rules("add table ip t; add chain ip t c { type filter hook output "
                                 "priority 0; }; add rule ip t c ct state new accept;")
        ended = run(stage.command([*REACH, "--summary", build("static"), "multipath_listener"]))
    assert ended.stdout == "payload 8000000\n"
    if Path("/proc/sys/net/mptcp").exists():
        assert re.search(r"\(unproven\).*MPTCP", ended.stderr, re.DOTALL), ended.stderr


def test_c_and_go_share_a_socket():
    compare("cgo", "c_and_go_share_a_socket")


@EVERY_KIND
def test_a_dump_shows_the_goroutine_that_is_in_the_library(kind):
    with Stage(library=False) as stage:
        ended = run(stage.command([*REACH, build(kind), "quits_in_a_call"]), check=False)
        stage.assert_left_tcp(8_000_000)
    assert ended.returncode == 2
    interrupted = re.search(r"^goroutine .*?\n\n", ended.stderr, re.MULTILINE | re.DOTALL)[0]
    assert "main.quitInCall" in interrupted
    assert "unknown pc" not in ended.stderr


@pytest.mark.parametrize("kind", ["static", "cgo"])
def test_it_works_from_a_moved_folder_and_under_its_own_name(kind):
    with Stage(library=False) as stage:
        folder = stage.folder / "my tools"
        folder.mkdir()
        for name in ("sdp", "libsdp.so", "libsdp-go.so"):
            shutil.copy(built(name), folder)
        program = shutil.copy(build(kind), stage.folder / "served")
        stage.write("libsdp.conf", "use both client served *:*\nuse both server served *:*\n"
                                   "use tcp client * *:*\nuse tcp server * *:*\n")
        said = run(stage.command([folder / "sdp", "run", "--go=yes", "--summary", program,
                                  "starts_itself"])).stderr
    # The one that is started as /proc/self/exe has another name.
    assert "6 of 8 connections offloaded" in said


def test_no_edge_is_missed_while_connections_offload():
    seed, rounds = random.randrange(1 << 32), os.environ.get("SDP_GO_ROUNDS", "3000")
    print(f"seed {seed}")
    with Stage(library=False) as stage:
        # Behind an MPTCP listener, the proof would outlast these connections.
        said = run(stage.command(["env", "GODEBUG=multipathtcp=0", *REACH, "--summary",
                                  "--offload-after=0", build("static"),
                                  "offloads_miss_no_edge", seed, rounds])).stderr
    assert int(re.search(r"(\d+) of \d+ connections offloaded", said)[1]) > 0
