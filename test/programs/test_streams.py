"""iperf3 and socat, with the library on both ends or on one."""
import filecmp
import json

import pytest

from programs.stage import MIB, assert_leaves_tcp
from support.build import MODES

PORT = 5201
# A writer may fill TCP's buffers, about 10 MiB, before its reader first runs and offloads.
FILE_SIZE = 80 * MIB
SOCAT = ["socat", "-b65536", "-t60"]


@pytest.mark.parametrize("options", [[], ["--reverse"], ["--parallel=4"], ["--zerocopy"]],
                         ids=["forward", "reverse", "parallel", "sendfile"])
def test_iperf3(options):
    size = 384 * MIB

    def workload(stage):
        server = stage.serve(PORT, "iperf3", "--server", "--one-off")
        report = json.loads(stage.run("iperf3", "--client=127.0.0.1", f"--bytes={size}", "--json",
                                      *options))
        assert server.wait() == 0
        assert "error" not in report
        sent, received = (report["end"][name]["bytes"] for name in ("sum_sent", "sum_received"))
        # iperf3 stops counting while the last bytes are still in the sockets' buffers.
        assert size <= max(sent, received)
        assert size * 0.8 < received <= sent

    assert_leaves_tcp(workload)


@pytest.mark.parametrize("mode, listen, host", [
    *((mode, "TCP4", "127.0.0.1") for mode in MODES),
    ("auto", "TCP6", "[::1]"),
    ("auto", "TCP6", "127.0.0.1"),
])
def test_socat_copies_a_file(mode, listen, host):
    def workload(stage):
        stage.settings["mode"] = mode
        original = stage.random_file("original", FILE_SIZE)
        server = stage.serve(PORT, *SOCAT, "-u", f"{listen}-LISTEN:{PORT}", "CREATE:copy")
        stage.run(*SOCAT, "-u", "OPEN:original", f"TCP:{host}:{PORT}")
        assert server.wait() == 0
        assert filecmp.cmp(original, stage.folder / "copy", shallow=False)

    assert_leaves_tcp(workload)


def test_socat_forks_a_child_for_each_client(stage):
    original = stage.random_file("original", FILE_SIZE)
    stage.serve(PORT, *SOCAT, "-U", f"TCP-LISTEN:{PORT},fork", "OPEN:original")
    names = ["first", "second"]
    clients = [stage.start(*SOCAT, "-u", f"TCP:127.0.0.1:{PORT}", f"CREATE:{name}")
               for name in names]
    for name, client in zip(names, clients):
        assert client.wait() == 0
        assert filecmp.cmp(original, stage.folder / name, shallow=False)
    stage.assert_left_tcp(len(names) * FILE_SIZE)


@pytest.mark.parametrize("offload_after", [0, 32])
@pytest.mark.parametrize("preloaded", ["server", "client"])
def test_one_end_alone_puts_the_same_bytes_on_the_wire(stage, preloaded, offload_after):
    stage.settings["offload_after"] = offload_after
    request = stage.random_file("request", 5 * MIB)
    reply = stage.random_file("reply", 6 * MIB)
    # With urgent data inline, the plain end records every byte that its TCP receives.
    server = stage.serve(PORT, "socat", "-t60", f"TCP-LISTEN:{PORT},oobinline",
                         "OPEN:reply!!CREATE:at_server", library=preloaded == "server")
    stage.run("socat", "-t60", "OPEN:request!!CREATE:at_client", f"TCP:127.0.0.1:{PORT},oobinline",
              library=preloaded == "client")
    assert server.wait() == 0
    assert filecmp.cmp(request, stage.folder / "at_server", shallow=False)
    assert filecmp.cmp(reply, stage.folder / "at_client", shallow=False)
    network = stage.network
    assert network.loopback_bytes() > 11 * MIB
    assert network.counter("Tcp", "ActiveOpens") == 1
    assert network.counter("Udp", "OutDatagrams") == network.counter("Icmp", "OutMsgs") == 0
