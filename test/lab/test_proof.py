"""Between hosts too, only the two ends of one connection are joined.

The guests' kernel gives all connections between two addresses one clock, so the witness decides.
SDP_LAB_CLASHES is the number of tries in each test.
"""
import os
import shlex

import pytest

from lab.hosts import by_rdma, library, ports, shell
from support import nat

TRIES = int(os.environ.get("SDP_LAB_CLASHES", 1))
EARLY_DEMUX = "/proc/sys/net/ipv4/ip_early_demux"
pytestmark = [pytest.mark.deadline(400 + 10 * TRIES), pytest.mark.above_the_fabric]


@pytest.fixture
def load_rules(hosts):
    loaded = []

    def load(guest, **rules):
        # Early demultiplexing finds a packet's socket before its source is translated, and so
        # gives one twin's packets to the other even on kernel TCP.
        shell(guest, f"echo 0 >{EARLY_DEMUX}; echo {shlex.quote(nat.table(**rules))} | nft -f -")
        loaded.append(guest)
    yield load
    for guest in loaded:
        shell(guest, f"nft {nat.DELETE}; echo 1 >{EARLY_DEMUX}")


@pytest.mark.parametrize("host, hook", [("client", "output"), ("server", "prerouting"),
                                        ("client", "postrouting"), ("server", "input")],
                         ids=["dnat_at_the_client", "dnat_at_the_server",
                              "snat_at_the_client", "snat_at_the_server"])
def test_no_reply_reaches_the_wrong_client(hosts, load_rules, host, hook):
    back, front = next(ports), next(ports)
    # Below the ports that the kernel hands out, and apart from those of the tests just before.
    first = 10000 + back % 20 * 1000
    swaps = hook in ("postrouting", "input")
    rule = (nat.swap_sources(hosts.client.env["LAB_ADDRESS"], back, range(first, first + 2 * TRIES))
            if swaps else nat.dnat(hosts.address, front, back))
    load_rules(getattr(hosts, host), **{hook: rule})
    step = f"clash:{TRIES}:{back if swaps else front}:{first}:{int(swaps)}"
    # At 0 the twin that connects first would take the port on RDMA, and no wrong pair would meet.
    env = library(offload_after=4)
    server, client = hosts.converse(step, step, env, env, port=back, seconds=150 + 10 * TRIES)
    print(server, client)
    assert server["clashes"] == TRIES
    assert "rewritten" in server["reasons"] + client["reasons"]


@pytest.mark.parametrize("server_sends", [False, True], ids=["up", "down"])
def test_one_way_traffic_offloads_beside_a_rule(hosts, load_rules, server_sends):
    load_rules(hosts.server, prerouting=nat.dnat(hosts.address, next(ports), next(ports)))
    order = -1 if server_sends else 1
    reader, writer = hosts.converse(*["receive report", "trickle:100 close"][::order])[::order]
    assert (reader["ending"], reader["total"]) == ("eof", writer["total"])
    assert reader["record"]["fabric"] == "verbs" and by_rdma(reader["record"]["received"]) > 0
