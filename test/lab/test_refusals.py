"""Whatever RDMA lacks, the stream stays whole and the reason is recorded."""
import json

import pytest

from lab.hosts import UNPRIVILEGED, by_rdma, library, ports, shell
from support.build import built
from support.own_ring import build_own_ring

pytestmark = pytest.mark.deadline(400)
MIB = 1 << 20


def stays_on_tcp(hosts, server_reason, client_reason, **options):
    ends = hosts.converse(f"until:{server_reason} report receive:{MIB} send:1",
                          f"until:{client_reason} report send:{MIB} receive:1", **options)
    for end, reason in zip(ends, (server_reason, client_reason)):
        assert reason in (end["record"]["reason"], "any")
        assert not end["record"]["was_offloaded"] and "ending" not in end


@pytest.mark.above_the_fabric
def test_remote_peer(hosts):
    stays_on_tcp(hosts, "remote_peer", "no_peer", server_env=library(fabric="shm"))


def test_no_rdma_for_an_address_on_no_device(hosts):
    for guest, number in zip(hosts.guests, (1, 2)):
        shell(guest, f"ip address add 198.51.100.{number}/32 dev lo; "
                     f"ip route add 198.51.100.{3 - number} via $LAB_PEER src 198.51.100.{number}")
    stays_on_tcp(hosts, "no_rdma", "no_rdma", address="198.51.100.1")


@pytest.mark.above_the_fabric
def test_no_key_if_it_is_missing_or_open_to_others(hosts):
    shell(hosts.client, "install -m 644 ~/.config/libsdp.key /tmp/open.key")
    stays_on_tcp(hosts, "no_key", "no_key", server_env=library(key_file="/missing"),
                 client_env=library(key_file="/tmp/open.key"))


def test_wrong_key(hosts):
    shell(hosts.client, f"{built('sdp')} keygen --force /tmp/other.key")
    stays_on_tcp(hosts, "wrong_key", "wrong_key", client_env=library(key_file="/tmp/other.key"))


@pytest.mark.parametrize("impostor", ["server_env", "client_env"])
def test_trusting_the_fabric_does_not_get_past_an_end_that_wants_the_key(hosts, impostor):
    stays_on_tcp(hosts, "wrong_key", "wrong_key",
                 **{impostor: library(key_file="/missing", trust_fabric="yes")})


@pytest.mark.above_the_fabric
def test_code_that_could_make_an_unseen_ring_stays_on_tcp(hosts):
    env = library()
    plugin = build_own_ring(hosts.server.shared)
    env["LD_PRELOAD"] += f":{hosts.server.env['LAB_SHARED']}/{plugin.name}"
    stays_on_tcp(hosts, "unsupported_call", "any", server_env=env)


@pytest.mark.above_the_fabric
def test_an_unseen_ring_is_not_given_a_hand_backs_mark_to_read(hosts):
    server, client = hosts.converse("until receive:1000 unseen_ring receive report",
                                    "until send:1000 receive")
    assert server["ending"] == client["ending"] == "reset"
    assert server["record"]["reason"] == "unsupported_call"


@pytest.mark.above_the_fabric
def test_no_peer_if_the_other_end_runs_without_the_library(hosts):
    server, _ = hosts.converse(f"until:no_peer receive:{MIB} report send:1",
                               f"plain send:{MIB} receive:1", client_env={})
    assert server["record"]["received"]["tcp"] >= MIB


def test_a_silent_host_holds_no_call_up(hosts):
    """The client's host drops all but the connection's own packets, as a firewall would."""
    port = next(ports)
    rules = [f"iif $LAB_NETDEV ipproto tcp sport {port} lookup local",
             "iif $LAB_NETDEV ipproto tcp blackhole", "iif $LAB_NETDEV ipproto udp blackhole",
             "lookup local"]
    shell(hosts.client, "".join(f"ip rule add priority {number} {rule}; "
                                for number, rule in enumerate(rules, 1))
          + "ip rule delete priority 0")
    try:
        # The pause lets the dial begin. One that blocked would outlast the ends' patience.
        steps = "until:no_peer rest:2 until:no_peer report"
        for end in hosts.converse(steps, steps, port=port, seconds=90):
            assert not end["record"]["was_offloaded"]
    finally:
        shell(hosts.client, "ip rule add priority 0 lookup local; "
                            "for each in 1 2 3 4; do ip rule delete priority $each; done")


def test_port_busy_if_two_connections_share_a_port(hosts):
    _, client = hosts.converse("twins", "twins", server_env={})
    assert client["reasons"].count("port_busy") == 1


def limited(kibibytes):
    return f"prlimit --memlock={kibibytes << 10} {UNPRIVILEGED}"


def test_locked_memory_too_small_for_a_connection(hosts):
    env = library(trust_fabric="yes", key_file="/missing")
    stays_on_tcp(hosts, "locked_memory", "any", server_env=env, client_env=env,
                 server_prefix=limited(36))


@pytest.mark.parametrize("mode", ["srcavail", "sinkavail"])
def test_locked_memory_too_small_for_zero_copy(hosts, mode):
    env = library(trust_fabric="yes", key_file="/missing", mode=mode)
    # The small buffer at the end can be pinned, and must not hide that the large ones could not.
    server, _ = hosts.converse(f"until receive:{2 * MIB} send:1 receive:100 report send:1",
                               f"until send:{2 * MIB} receive:1 send:100 receive:1", env, env,
                               server_prefix=limited(52), client_prefix=limited(8192))
    assert server["record"]["zero_copy_reason"] == "locked_memory"
    assert server["record"]["received"]["bcopy"] >= MIB
    assert by_rdma(server["record"]["received"]) >= 2 * MIB


def test_shm_under_yama(hosts):
    if hosts.provider != "rxe":
        return pytest.skip("shm does not depend on the provider")
    guest = hosts.server
    sdpperf = f"{UNPRIVILEGED} env HOME=/ {built('sdpperf')}"
    shell(guest, "echo 1 >/proc/sys/kernel/yama/ptrace_scope")
    denied = json.loads(shell(guest, f"{sdpperf} --mode srcavail --verify --json -l 0.3 -m 1M",
                              {"LIBSDP_ALLOW_PTRACE": "no"}))
    assert denied["fallback"]["reason"] == "ptrace_denied"
    assert denied["carried"]["bcopy"] > 0 == denied["carried"]["srcavail"]
    modes = ["bcopy", "srcavail", "sinkavail"]
    table = shell(guest, f"{sdpperf} compare -t TCP_STREAM --sizes 1M --json -l 2 "
                         f"--modes {','.join(modes)}")
    runs = json.loads(table)["results"]
    print([run["carried"] for run in runs])
    assert [run["carried"][mode] > 0 for run, mode in zip(runs, modes)] == [True] * 3
