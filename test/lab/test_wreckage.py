"""Faults in mid-transfer give a prefix of the stream and a reset, in the time that the docs state.

These come last, by the file's name, because they take the guests' devices apart.
"""
import pytest

from lab.hosts import await_output, by_rdma, facts, library, shell
from support.build import FORCED_MODES

pytestmark = pytest.mark.deadline(400)
MIB = 1 << 20
# 25 s, and time for an emulated process to end.
RESET_SECONDS = 45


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


def test_a_removed_device(hosts):
    sink, source = endless_stream(hosts)
    removal = hosts.server.start(["rdma", "link", "delete", hosts.server.env["LAB_DEVICE"]])
    assert_reset_after_rdma(sink)
    assert facts(source, RESET_SECONDS)["ending"] == "reset"
    assert removal.wait(RESET_SECONDS) == 0
    shell(hosts.server, "rdma link add $LAB_DEVICE type $LAB_PROVIDER netdev $LAB_NETDEV; "
                        "chmod a+rw /dev/infiniband/*")


def test_a_link_that_goes_down(hosts):
    sink, source = endless_stream(hosts, "bcopy")
    shell(hosts.client, "ip link set $LAB_NETDEV down")
    assert_reset_after_rdma(sink)
    assert facts(source, RESET_SECONDS)["ending"] == "reset"

    # Once it has tried to send on a link that was down, rxe connects no more, not even for rping.
    if hosts.provider == "rxe":
        return
    shell(hosts.client, "ip link set $LAB_NETDEV up; "
                        "until busybox ping -c 1 -W 1 $LAB_PEER; do sleep 1; done")
    server, _ = hosts.converse(f"until receive:{MIB} report send:1", f"until send:{MIB} receive:1")
    assert by_rdma(server["record"]["received"]) >= MIB
