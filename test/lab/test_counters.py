"""What a message, a wake-up and a connection cost on RDMA, by counts.

SDP_IDLE_CONNECTIONS is the size of the idle crowd.
"""
import os
import re
from collections import Counter

import pytest

from lab.hosts import library

pytestmark = pytest.mark.deadline(400)
IDLERS = int(os.environ.get("SDP_IDLE_CONNECTIONS") or 8)
MIB = 1 << 20
# For each second: four ticks, and what they set off.
TIMER_SWITCHES = 30


def test_a_busy_round_trip_is_one_request_and_the_providers_calls(hosts):
    count, trace = 300, f"{hosts.client.env['LAB_SHARED']}/busy"
    # Under emulation no spin of the library's would last, so the program spins itself. Its own
    # thread is traced, and the library's is counted by its switches.
    steps = f"until round_trips:{count}:spin"
    ends = hosts.converse(steps, steps, client_prefix=f"strace -y -s0 -o {trace}")
    for end in (each["spin"] for each in ends):
        print(end)
        assert count <= end["work_requests"] <= 1.1 * count
        # On iWARP that holds only while the spinner has a processor; the fabric's tests show it.
        assert end["wakeups"] <= count / 4 or hosts.provider == "siw"
    _, stretch, _ = re.split(r"getppid\(", (hosts.client.shared / "busy").read_text())
    calls = Counter("provider" if "uverbs" in arguments else name
                    for name, arguments in re.findall(r"(?m)^(\w+)\((.*)", stretch))
    print(calls)
    assert calls.pop("provider") >= count
    # What is left goes by the clock: a poller's check on the runtime, and meeting its timers.
    assert set(calls) <= {"ppoll", "futex", "sendto", "epoll_pwait"}
    assert calls.total() <= 200 * (ends[1]["spin"]["seconds"] + 0.25)


def test_a_sleeper_is_woken_without_the_librarys_thread(hosts):
    count, ways = 150, ("recv", "poll", "epoll")
    env = library(spin_us=0)
    steps = "until " + " ".join(f"round_trips:{count}:{way}:0.005" for way in ways)
    server, _ = hosts.converse(steps, steps, env, env)
    print(server)
    for way in ways:
        assert server[way]["wakeups"] >= count / 2
        assert server[way]["switches"] <= count / 10 + TIMER_SWITCHES * server[way]["seconds"]


def test_a_connection_that_follows_a_closed_one_registers_nothing(hosts):
    env = library(mode="bcopy")
    small, large = "until pour:bcopy:500000:50000", f"until pour:bcopy:{3 * MIB}:{MIB}"
    steps = f"{large} report:first reconnect {small} report:second"
    for end in hosts.converse(steps, steps, env, env):
        assert end["first"]["registrations"] > 0 == end["second"]["registrations"]


@pytest.mark.deadline(400 + 5 * IDLERS)
def test_idle_connections_pin_little_and_stay_offloaded(hosts):
    env = library(mode="bcopy")
    steps = f"until idlers:{IDLERS}"
    roomy = f"prlimit --nofile={1024 + IDLERS}"
    for end in hosts.converse(steps, steps, env, env, server_prefix=roomy, client_prefix=roomy,
                              seconds=150 + 5 * IDLERS):
        print(end)
        assert end["offloaded"] == IDLERS and 0 < end["kibibytes_each"] <= 64
