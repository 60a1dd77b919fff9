"""Programs written for OFED's libsdp and the JDK's SDP support offload."""
import pytest

from support.build import built, settings_env
from support.processes import run
from tools.ends import End, Pair

NEVER_BUSY = {"offload_after": 10**9}
JAVA_CLIENT = """
public class Client {
    public static void main(String[] words) throws Exception {
        try (var socket = new java.net.Socket("127.0.0.1", Integer.parseInt(words[0]))) {
            for (int round = 0; round < 5000; round++) {
                socket.getOutputStream().write('?');
                if (socket.getInputStream().read() != '!') System.exit(1);
            }
        }
    }
}
"""


@pytest.mark.parametrize("family, host", [(27, "127.0.0.1"), (28, "::1")])
def test_an_sdp_socket_offloads_at_once(processes, family, host):
    server = End(processes, {"offload_after": 0})
    pair = Pair(server, End(processes, NEVER_BUSY), host, host, family)
    assert pair.offload().client.connection()["fabric"] == "shm"


def test_simple_libsdp_offloads_at_once(processes):
    ends = [End(processes, NEVER_BUSY, ["env", "SIMPLE_LIBSDP=1"]) for _ in range(2)]
    assert Pair(*ends).offload().client.connection()["fabric"] == "shm"


def test_java_with_its_own_sdp_rules(processes, tmp_path):
    (tmp_path / "Client.java").write_text(JAVA_CLIENT)
    (tmp_path / "sdp.conf").write_text("connect 127.0.0.1 *\n")
    server = End(processes, {"offload_after": 0})
    port = server.do("listen()")
    server.begin("accept(); answer(5000, 1)")
    printed = run([built("sdp"), "run", "--summary", "java", "-Dcom.sun.sdp.conf=sdp.conf",
                   "-Djava.net.preferIPv4Stack=true", "Client.java", port], settings_env(),
                  cwd=tmp_path).stderr
    assert "1 of 1 connection offloaded" in printed
