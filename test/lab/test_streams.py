"""A connection's life between two hosts: offload, each mode, hand-back, fork and close."""
import os

import pytest

from lab.hosts import by_rdma, facts, library, resume
from support.build import FORCED_MODES

pytestmark = pytest.mark.deadline(400)
MIB = 1 << 20
# On a starved guest, the proof of each takes some seconds.
CROWD = int(os.environ.get("SDP_CROWD_CONNECTIONS") or 12)


@pytest.mark.parametrize("mode", FORCED_MODES)
def test_a_forced_mode_carries_the_bytes(hosts, mode):
    env = library(mode=mode)
    steps = f"until pour:{mode}:{3 * MIB}:{MIB} report"
    server, client = hosts.converse(f"{steps} receive", steps, env, env)
    assert server["record"]["fabric"] == "verbs"
    assert server["record"]["received"][mode] >= 3 * MIB
    assert client["record"]["sent"][mode] >= 3 * MIB
    assert server["ending"] == "eof" and server["total"] % MIB == 0
    # Two registrations are for the private buffers and the beacon, and up to eight for blocks.
    assert client["record"]["registrations"] <= 10 or mode != "bcopy"


@pytest.mark.above_the_fabric
def test_default_settings_offload_a_busy_connection_over_ipv6(hosts):
    env = library()
    del env["LIBSDP_OFFLOAD_AFTER"]
    server, _ = hosts.converse(f"until receive:{MIB} report shutdown",
                               f"until send:{MIB} receive", env, env,
                               address=hosts.server.env["LAB_ADDRESS6"])
    assert server["record"]["fabric"] == "verbs"
    assert by_rdma(server["record"]["received"]) >= MIB


def test_small_sends_are_rarely_signalled(hosts):
    _, client = hosts.converse("until receive:320000 send:1 receive",
                               "until send:320000:32 receive:1 report")
    counters = client["record"]
    print(counters)
    assert counters["sent"]["bcopy"] >= 320000
    assert counters["inline_sends"] > 0
    assert 0 < counters["signalled"] <= 10000 / 8
    assert counters["receiver_not_ready"] == 0


@pytest.mark.parametrize("mode", ["srcavail", "sinkavail"])
def test_zero_copy_costs_what_the_protocol_needs(hosts, mode):
    env = library(mode=mode)
    steps = "until count:100:65536"
    ends = hosts.converse(steps, steps, env, env)
    spent = {name: sum(end["after"][name] - end["before"][name] for end in ends)
             for name in ("work_requests", "signalled", "registrations", "adverts", "cancels")}
    print(spent)
    # An advertisement, a Read or Write, and a report, which after a Write is confirmed. The spare
    # ones are for cancels, for probes of the path, and for the signal that frees the send queue.
    adverts = spent["adverts"]
    assert spent["registrations"] <= 2 * adverts + 10
    moved = ends[1]["after"]["sent"]
    copied = (moved["bcopy"] - ends[1]["before"]["sent"]["bcopy"]) // 1024
    assert moved[mode] > 0
    # On siw, a second Read confirms the first.
    reads_again = mode == "srcavail" and hosts.provider == "siw"
    each = (3.3 if mode == "srcavail" else 4.3) + reads_again
    assert spent["work_requests"] <= each * adverts + copied + 2 * spent["cancels"] + 5
    assert spent["signalled"] <= (1.4 + reads_again) * adverts + copied + 5


def test_bytes_unread_at_the_senders_exit_are_replayed(hosts):
    server, client = hosts.connect("until report pause receive", "until send:60000 report")
    assert by_rdma(facts(client)["record"]["sent"]) >= 60000
    resume(server)
    assert (facts(server)["ending"], facts(server)["total"]) == ("eof", 60000)


@pytest.mark.above_the_fabric
def test_exec_hands_the_rest_to_a_program_without_the_library(hosts):
    server, _ = hosts.converse(f"until receive:5000 report compare:{3 * MIB}",
                               f"until send:{3 * MIB}:30000 shutdown receive")
    assert by_rdma(server["record"]["received"]) >= 5000


def test_a_child_takes_over_and_offloads_again(hosts):
    server, _ = hosts.converse(
        f"until receive:5000 bystander receive:5000 report:parent fork receive:40000 until "
        f"receive:{MIB} report:child send:1",
        f"until send:50000 until send:{MIB} receive:1")
    assert server["parent"]["offloaded"] and server["parent"]["hand_backs"] == 0
    assert by_rdma(server["child"]["received"]) >= MIB


@pytest.mark.above_the_fabric
def test_a_change_of_user_hands_back(hosts):
    server, client = hosts.converse(
        f"until receive:5000 drop_privileges receive:{MIB - 5000} send:{MIB} report receive",
        f"until send:{MIB} receive:{MIB}")
    assert by_rdma(server["record"]["received"]) >= 5000
    assert server["record"]["reason"] == "confined"
    assert (server["ending"], server["total"]) == ("eof", MIB) and "ending" not in client


def test_a_process_that_confines_itself_keeps_no_thread_and_pins_nothing(hosts):
    server, client = hosts.converse(f"until receive:5000 confine receive:{MIB - 5000} send:1",
                                    f"until send:{MIB} receive:1 report")
    assert (server["pinned"], server["threads"]) == (0, 1)
    assert client["record"]["was_offloaded"] and "ending" not in client


def test_closing_in_the_middle_of_a_meeting_resets_nothing(hosts):
    server, _ = hosts.converse("until brief:40", "until brief:40")
    assert {"meeting", "proof"} <= set(server["stages"]), server["stages"]


@pytest.mark.above_the_fabric
def test_closing_on_unread_bytes_resets(hosts):
    _, client = hosts.converse("until receive:1 readable close", "until send:1000 receive")
    assert client["ending"] == "reset"


@pytest.mark.deadline(100 + 30 * CROWD)
@pytest.mark.above_the_fabric
def test_many_connections_that_send_at_once(hosts):
    # With one processor for all, the accepting end gets about a quarter of it.
    one_cpu = "taskset -c 0"
    for _ in range(3):
        hosts.server.start([*one_cpu.split(), "sh", "-c", "while :; do :; done"])
    steps = f"until crowd:{CROWD}"
    for end in hosts.converse(steps, steps, server_prefix=one_cpu, seconds=30 * CROWD):
        assert end["by_rdma"] == CROWD
        assert end["not_ready"] == 0
        assert end["after"] == end["before"]
    # rxe would have retried such a Send, and counted it. On siw it breaks the connection.
    if hosts.provider == "rxe":
        assert hosts.device_counter("send_rnr_err") == 0
