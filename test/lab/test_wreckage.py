"""RDMA fails in mid-transfer, and the stream goes on over TCP. Only an end's death resets it.

These come last, by the file's name, because they take the guests' devices apart. SDP_LAB_FAULTS is
the number of random faults on each provider; SDP_TEST_SEED picks them.
"""
import os
import random
import shlex
import signal
import time

import pytest

from lab.hosts import await_output, by_rdma, facts, library, ports, shell
from support.build import FORCED_MODES

pytestmark = pytest.mark.deadline(400)
MIB = 1 << 20
RESET_SECONDS = 45
RUNS = int(os.environ.get("SDP_LAB_FAULTS") or 3)
SEED = int(os.environ.get("SDP_TEST_SEED") or 1)


def endless_stream(hosts, mode="auto"):
    env = library(mode=mode)
    sink, source = hosts.connect(f"until receive:{MIB} report receive", "until send:0", env, env)
    await_output(sink, "record")
    return sink, source


def assert_reset_after_rdma(sink):
    reported = facts(sink, RESET_SECONDS)
    assert reported["ending"] == "reset"
    assert by_rdma(reported["record"]["received"]) >= MIB


@pytest.mark.parametrize("mode", FORCED_MODES)
def test_a_killed_sender(hosts, mode):
    sink, source = endless_stream(hosts, mode)
    source.kill()
    assert_reset_after_rdma(sink)


def test_a_killed_receiver(hosts):
    sink, source = endless_stream(hosts, "srcavail")
    sink.kill()
    assert facts(source, RESET_SECONDS)["ending"] == "reset"


def delete_device(guest, job, port):
    # It must end while the program still runs.
    shell(guest, "rdma link delete $LAB_DEVICE")
    return ("rdma link add $LAB_DEVICE type $LAB_PROVIDER netdev $LAB_NETDEV; "
            "chmod a+rw /dev/infiniband/*")


def break_queue_pair(guest, job, port):
    job.kill(signal.SIGUSR1)
    return ":"


def drop_packets(guest, job, port):
    keep = f"tcp sport {port} accept; tcp dport {port} accept; meta l4proto {{ tcp, udp }} drop"
    table = f"table inet cut {{ chain in {{ type filter hook input priority 0; {keep}; }}; }}"
    shell(guest, f"echo {shlex.quote(table)} | nft -f -")
    return "nft delete table inet cut"


FAULTS = (break_queue_pair, drop_packets, delete_device)


def assert_whole(ends, mode):
    for end, other in (ends, ends[::-1]):
        assert (end["ending"], end["total"]) == ("eof", other["sent"])
        assert end["record"]["received"][mode] > 0 and end["record"]["sent"]["tcp"] > 0
    # An end that is slow to look may find the next meeting's reason.
    assert "rdma_failed" in ends[0]["reasons"] + ends[1]["reasons"]


@pytest.mark.parametrize("run", range(RUNS))
def test_a_stream_ends_whole_after_a_fault(hosts, run):
    choices = random.Random(f"{SEED} {run}")
    # Nine runs in a row have each fault in each mode. The providers begin with different ones.
    fault = FAULTS[run % 3]
    mode = FORCED_MODES[(run + run // 3 + (hosts.provider == "siw")) % 3]
    victim, port = choices.randrange(2), next(ports)
    print(f"seed {SEED}: {fault.__name__} at end {victim}, in {mode}")
    env = library(mode=mode)
    steps = f"until duplex:{mode} report pause"
    jobs = hosts.connect(steps, steps, env, env, port=port)
    for job in jobs:
        await_output(job, "streaming")
    time.sleep(choices.random() / 2)
    mend = fault(hosts.guests[victim], jobs[victim], port)
    try:
        for job in jobs:
            await_output(job, "paused")
    finally:
        shell(hosts.guests[victim], mend)
    for job in jobs:
        job.kill(signal.SIGUSR1)
    ends = [facts(job) for job in jobs]
    print(f"longest pause: {max(end['longest_pause'] for end in ends):.2f} s")
    assert_whole(ends, mode)


def test_a_connection_offloads_again_after_a_failover(hosts):
    server, _ = hosts.converse(
        "until receive:5000 break_own_queue_pair until:rdma_failed "
        f"until receive:{MIB} report send:1",
        f"until send:5000 until:any until send:{MIB} receive:1")
    assert server["record"]["hand_backs"] == 1
    assert by_rdma(server["record"]["received"]) >= MIB


def test_bytes_that_lie_unread_outlive_a_failure_that_their_idle_sender_cannot_hear_of(hosts):
    port = next(ports)
    env = library(rdma_timeout=16)
    server, client = hosts.connect(
        "until receive:1000 rest:3 pause break_own_queue_pair rest:1 receive:29000 send:1",
        "until send:30000 report receive:1", env, env, port=port)
    await_output(server, "paused")
    mend = drop_packets(hosts.client, client, port)
    try:
        server.kill(signal.SIGUSR1)
        assert "ending" not in facts(server)
        assert by_rdma(facts(client)["record"]["sent"]) >= 30000
    finally:
        shell(hosts.client, mend)


def test_a_link_that_goes_down_and_comes_back(hosts):
    if hosts.provider == "rxe":
        pytest.skip("in Linux 6.1, rxe does not survive that")
    env = library(mode="bcopy", rdma_timeout=16)
    steps = "until duplex:bcopy report"
    jobs = hosts.connect(steps, steps, env, env)
    for job in jobs:
        await_output(job, "streaming")
    shell(hosts.client, "ip link set $LAB_NETDEV down; sleep 6; ip link set $LAB_NETDEV up")
    assert_whole([facts(job) for job in jobs], "bcopy")
    server, _ = hosts.converse(f"until receive:{MIB} report send:1", f"until send:{MIB} receive:1")
    assert by_rdma(server["record"]["received"]) >= MIB
