"""Only the two ends of one connection are ever joined, and they are joined wherever they can be.

SDP_PROOF_TRIES is the number of tries in each test of twins, SDP_CLASH_ROUNDS the number of crowds,
and SDP_PROOF_SEED the first seed.
"""
import collections
import json
import os
import random
import sys

import pytest

from programs.conversations import assert_never_waited, talk
from programs.stage import HERE, Stage
from support import nat
from support.build import built

# As in twins.py.
FRONT, BACK, RELAY = 7001, 7002, 7003
SOURCES = range(10000, 14000)
CROWD = 500

TRIES = int(os.environ.get("SDP_PROOF_TRIES", 0))
LONG_TRIES = 1 + TRIES // 100
ROUNDS = int(os.environ.get("SDP_CLASH_ROUNDS", 1))
LOOPBACK = {4: "127.0.0.1", 6: "::1"}
# Masquerading needs an address that is not the host's alone.
ADDED = {4: "192.0.2.1", 6: "2001:db8::1"}
ONE_CORE = ("taskset", "--cpu-list", str(min(os.sched_getaffinity(0))))
TWINS = (sys.executable, "-S", HERE / "twins.py")

pytestmark = pytest.mark.deadline(120 + TRIES + 30 * ROUNDS)
# With 1, each connection's timestamps have an offset of their own. 2 has none, which tells twins
# apart no better than older kernels do, so the witness must.
with_timestamps = pytest.mark.parametrize("timestamps", [1, 2], ids=["offsets", "witness"])


def rules(kind, host):
    if kind == "snat":
        return nat.table(postrouting=nat.swap_sources(host, BACK, SOURCES))
    if kind == "dnat_and_snat":
        return nat.table(output=nat.dnat(host, FRONT, BACK),
                         postrouting=nat.swap_sources(host, BACK, SOURCES))
    if kind == "masquerade":
        return nat.table(postrouting=f"{nat.family(host)} saddr != {host} masquerade")
    if kind == "redirect":
        return nat.table(output=f"tcp dport {FRONT} redirect to :{BACK}")
    if kind == "relay":
        # Clients come from even ports, and the relay goes on from the next odd one.
        return nat.table(output=f"tcp dport {BACK} tcp sport & 1 == 0 redirect to :{RELAY}",
                         postrouting=nat.swap_sources(host, BACK, SOURCES[1::2]))
    return nat.table(output=nat.dnat(host, FRONT, BACK))


def prepare(stage, timestamps, kind="dnat", version=4):
    """Loads the rules, and returns the server's address."""
    host = LOOPBACK[version]
    if kind in ("masquerade", "direct_between_addresses"):
        host = ADDED[version]
        suffix = "/24 dev lo" if version == 4 else "/64 dev lo nodad"
        stage.network.administer(f"ip address add {host}{suffix} && "
                                 f"ip address add {host[:-1]}2{suffix}")
    stage.network.sysctl(tcp_timestamps=timestamps)
    stage.network.load_rules(rules(kind, host))
    # A client that met before its twin or the relay had connected would find no mirror, and look
    # elsewhere.
    stage.settings["offload_after"] = 1 if kind in ("snat", "relay") else 0
    return host


def play(stage, command, kind, host, count, launcher=(), **options):
    seed = int(os.environ.get("SDP_PROOF_SEED") or random.randrange(1 << 30))
    print(f"SDP_PROOF_SEED={seed}")
    player = stage.converse(*launcher, *TWINS, command, kind, host, count, seed, **options)
    output = player.communicate()[0]
    assert player.returncode == 0
    print(output)
    return collections.Counter(json.loads(output))


def assert_kept_apart(stage, kind, timestamps, version, tries, launcher=(), command="try"):
    host = prepare(stage, timestamps, kind, version)
    if kind == "relay":
        stage.serve(RELAY, *launcher, *TWINS, "relay", host, library=False)
    # Kernel TCP shows that the rules and the checks are sound.
    assert play(stage, "try", kind, host, 1, launcher, library=False)["clashes"] == 1
    tally = play(stage, command, kind, host, tries, launcher)
    assert tally["ends_offloaded"] == 0
    # Now and then the kernel moves a twin to a port that a later try wants.
    assert tally["clashes"] >= 0.8 * tries
    # A relay that keeps up neither convinces the witness nor contradicts it, for a long while.
    undecided = tally["meeting"] if (kind, command) == ("relay", "try") else 0
    assert tally["rewritten"] + tally["unproven"] + undecided > 0
    assert command == "try" or tally["meeting"] == 0


@pytest.mark.parametrize("version", [4, 6], ids=["ipv4", "ipv6"])
@pytest.mark.parametrize("timestamps", [0, 1, 2])
@pytest.mark.parametrize("kind", ["dnat", "redirect", "snat", "masquerade", "relay"])
def test_twins_are_kept_apart(stage, kind, timestamps, version):
    assert_kept_apart(stage, kind, timestamps, version, TRIES or 5)


@pytest.mark.parametrize("launcher", [(), ONE_CORE], ids=["any_core", "one_core"])
@pytest.mark.parametrize("kind", ["snat", "relay"])
def test_the_witness_alone_keeps_twins_apart(stage, kind, launcher):
    """The destination is as dialled and the clocks agree. On one core a relay keeps in step."""
    assert_kept_apart(stage, kind, 2, 4, TRIES or (100 if kind == "snat" else 10), launcher)


@with_timestamps
def test_diverted_twins_are_kept_apart(stage, timestamps):
    """Each server waits under the four-tuple that the other's client has dialled."""
    assert_kept_apart(stage, "dnat_and_snat", timestamps, 4, TRIES or 20)


@pytest.mark.deadline(120 + 20 * LONG_TRIES)
def test_a_relay_does_not_wear_the_witness_down(stage):
    """Luck has thousands of sends in which to strike, so each try takes seconds."""
    assert_kept_apart(stage, "relay", 2, 4, LONG_TRIES, ONE_CORE, "outlast")


@with_timestamps
@pytest.mark.parametrize("kind, version", [("direct", 4), ("direct", 6),
                                           ("direct_between_addresses", 4)])
def test_true_pairs_offload_beside_their_twins(stage, kind, version, timestamps):
    tries = TRIES or 30
    tally = play(stage, "try", kind, prepare(stage, timestamps, kind, version), tries)
    assert tally["clashes"] == 0
    # One miss is allowed, or else a short run would demand far more than 99.9%.
    assert tries - tally["tries_offloaded"] <= max(1, tries // 1000)


@with_timestamps
def test_no_reply_reaches_the_wrong_client_of_a_crowd(stage, timestamps):
    host = prepare(stage, timestamps)
    del stage.settings["offload_after"]
    tally = play(stage, "crowd", "dnat", host, ROUNDS)
    assert tally["clashes"] >= 0.8 * CROWD * ROUNDS
    assert tally["rewritten"] > 0
    # A direct client whose port did not clash after all is a true pair.
    assert tally["ends_offloaded"] <= 2 * (CROWD * ROUNDS - tally["clashes"])


def assert_offloaded(*ends):
    assert all(end["received_by_sdp"] > 0 for end in ends)


@with_timestamps
@pytest.mark.parametrize("launcher", [(), ONE_CORE], ids=["any_core", "one_core"])
@pytest.mark.parametrize("server_sends", [False, True], ids=["up", "down"])
@pytest.mark.parametrize("traffic", [
    pytest.param({"size": 256 << 10, "slow": True}, id="bulk_to_a_slow_reader"),
    pytest.param({"size": 100, "nagle": True}, id="small_writes_with_nagle"),
    pytest.param({"size": 1}, id="single_bytes"),
])
def test_one_way_traffic_offloads(stage, traffic, server_sends, launcher, timestamps):
    prepare(stage, timestamps)
    server, client = talk(stage, "one_way", server_sends=server_sends, launchers=[launcher] * 2,
                          **traffic)
    assert_offloaded(client if server_sends else server)


@with_timestamps
@pytest.mark.parametrize("where", [
    pytest.param({}, id="ipv4"),
    pytest.param({"listen": "::1", "connect": "::1"}, id="ipv6"),
    pytest.param({"listen": "::"}, id="mapped"),
    pytest.param({"listen": "127.0.0.2", "connect": "127.0.0.2"}, id="two_addresses"),
    pytest.param({"launchers": [ONE_CORE] * 2}, id="one_core"),
    pytest.param({"users": [65534, 65533]}, id="two_users",
                 marks=pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to change user")),
])
def test_an_exchange_of_single_bytes_offloads(stage, where, timestamps):
    prepare(stage, timestamps)
    assert_offloaded(*talk(stage, "echo", **where))


@with_timestamps
@pytest.mark.parametrize("size", [2, 100, 1400])
def test_small_messages_arrive_whole_during_the_proof(stage, size, timestamps):
    prepare(stage, timestamps)
    for end in talk(stage, "echo", size=size):
        assert_offloaded(end)
        # On a busy machine TCP repeats a segment or two.
        assert end["segments"] <= end["received_by_tcp"] // size + 2


@with_timestamps
@pytest.mark.parametrize("server_stops", [False, True], ids=["client", "server"])
def test_no_call_waits_for_a_stopped_peer(stage, server_stops, timestamps):
    prepare(stage, timestamps)
    server, client = talk(stage, "stopping", server_stops=server_stops)
    assert_never_waited(client if server_stops else server)
    assert_offloaded(server, client)


def assert_reasons(stage, server, client, **options):
    ends = talk(stage, "echo", server=server, client=client, **options)
    assert [end["reason"] for end in ends] == [server, client]
    assert not any(end["was_offloaded"] for end in ends)


@pytest.mark.parametrize("version", [4, 6], ids=["ipv4", "ipv6"])
@pytest.mark.parametrize("kind", ["dnat", "redirect"])
@with_timestamps
def test_a_changed_destination_offloads(stage, kind, version, timestamps):
    host = prepare(stage, timestamps, kind, version)
    assert_offloaded(*talk(stage, "echo", listen=host, connect=host, port=FRONT))


def test_swapped_sources_say_rewritten_at_every_end(stage):
    tally = play(stage, "try", "snat", prepare(stage, 1, "snat"), 5)
    assert tally["rewritten"] == 4 * 5


no_timestamp = pytest.mark.parametrize("sysctl", [{"tcp_timestamps": 0}, {"tcp_syncookies": 2}],
                                       ids=["timestamps_off", "syn_cookies"])


@no_timestamp
def test_a_tracked_connection_without_a_timestamp_says_unproven(stage, sysctl):
    prepare(stage, 1)
    stage.network.sysctl(**sysctl)
    assert_reasons(stage, "unproven", "unproven")


@no_timestamp
def test_an_untracked_connection_needs_no_timestamp(stage, sysctl):
    stage.network.sysctl(**sysctl)
    assert_offloaded(*talk(stage, "echo"))


@with_timestamps
@pytest.mark.parametrize("uses", ["unused", "used", "changed_while_queued"])
def test_the_saved_syn_is_the_programs_own(uses, timestamps):
    transcripts = []
    for library in (False, True):
        with Stage(library) as stage:
            # Under the rules, no connection offloads unless the library has its SYN too.
            prepare(stage, timestamps)
            transcripts.append(stage.run(sys.executable, "-S", HERE / "saved_syn.py", uses))
    assert ("has the ports" in transcripts[0]) == (uses != "unused")
    assert transcripts[1].splitlines() == transcripts[0].splitlines()


def test_a_child_can_give_the_proof_after_its_parent_has(stage):
    """The kernel gives a SYN out only once, and under the rules each proof needs it."""
    prepare(stage, 1)
    stage.settings["offload_after"] = 32
    stage.run(built("socket_scenarios"), "parent_offloads_and_then_its_child")
