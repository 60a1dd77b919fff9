"""Java's blocking and NIO sockets, and the JDK's own support for SDP."""
import pytest

from programs.stage import HERE, MIB
from support.processes import run

PORT = 7000
PAYLOAD = 2 * 48 * MIB


@pytest.fixture(scope="module")
def java(tmp_path_factory):
    classes = tmp_path_factory.mktemp("classes")
    run(["javac", "-d", classes, HERE / "Echo.java"])
    return ["java", "-Xmx512m", "-cp", classes]


def assert_echo_offloads(stage, java, style):
    server = stage.serve(PORT, *java, "Echo", "server", style)
    client = stage.converse(*java, "Echo", "client", style)
    assert client.stdout.readline() == "equal\n"
    assert [end["offloaded"] for end in stage.connections(PORT)] == [True, True]
    client.stdin.close()
    assert client.wait() == server.wait() == 0
    stage.assert_left_tcp(PAYLOAD)


@pytest.mark.parametrize("style", ["blocking", "nio"])
def test_sockets(stage, java, style):
    assert_echo_offloads(stage, java, style)


@pytest.mark.parametrize("style", ["blocking", "nio"])
def test_the_jdk_asks_for_sdp(stage, java, style):
    # Only a socket that the JDK has converted to the SDP family offloads under this setting.
    stage.settings["offload_after"] = 1_000_000
    rules = stage.write("sdp.conf", "bind 127.0.0.1 *\nconnect 127.0.0.1 *\n")
    options = [f"-Dcom.sun.sdp.conf={rules}", "-Djava.net.preferIPv4Stack=true"]
    assert_echo_offloads(stage, [*java, *options], style)
