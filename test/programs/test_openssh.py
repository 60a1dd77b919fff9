"""OpenSSH: sshd executes itself anew for each connection, which therefore stays on TCP."""
import filecmp
import getpass
import os

import pytest

from programs.stage import MIB, installed
from support.processes import wait_until

PORT, SINK_PORT, TUNNEL_PORT = 2222, 7000, 7001
CLIENT = ["-F", "ssh_config"]


@pytest.fixture
def sshd(stage):
    folder = stage.folder
    for key in ("host_key", "user_key"):
        stage.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
    stage.write("known_hosts", f"[127.0.0.1]:{PORT} {(folder / 'host_key.pub').read_text()}")
    stage.write("sshd_config", f"""
        ListenAddress 127.0.0.1:{PORT}
        HostKey {folder}/host_key
        AuthorizedKeysFile {folder}/user_key.pub
        AuthenticationMethods publickey
        PidFile none
        StrictModes no
        PermitUserRC no
        SetEnv HOME={folder}
        Subsystem sftp internal-sftp
        """)
    stage.write("ssh_config", f"""
        Port {PORT}
        User {getpass.getuser()}
        IdentityFile {folder}/user_key
        IdentityAgent none
        UserKnownHostsFile {folder}/known_hosts
        BatchMode yes
        """)
    # As root it needs /run/sshd, which exists only while the system's own service runs.
    private_run = ["unshare", "--mount", "sh", "-c",
                   'mount -n -t tmpfs -o mode=755 none /run && mkdir /run/sshd && exec "$@"', "sh"]
    return stage.serve(PORT, *(private_run if os.geteuid() == 0 else []),
                       installed("sshd"), "-D", "-e", "-f", folder / "sshd_config")


@pytest.mark.parametrize("offload_after", [0, 32])
def test_scp_there_and_back(stage, request, offload_after):
    stage.settings["offload_after"] = offload_after
    request.getfixturevalue("sshd")
    original = stage.random_file("original", 16 * MIB)
    stage.run("scp", *CLIENT, "original", f"127.0.0.1:{stage.folder}/there")
    stage.run("scp", *CLIENT, f"127.0.0.1:{stage.folder}/there", "back")
    assert filecmp.cmp(original, stage.folder / "back", shallow=False)
    assert stage.network.loopback_bytes() > 32 * MIB


def test_the_client_says_why_it_stays_on_tcp(stage, sshd):
    session = stage.converse("ssh", *CLIENT, "127.0.0.1", "cat")

    def reasons():
        for _ in range(20):
            print("ping", file=session.stdin, flush=True)
            assert session.stdout.readline() == "ping\n"
        return [end["reason"] for end in stage.connections(PORT) if end["pid"] == session.pid]

    wait_until(lambda: reasons() == ["no_peer"], "the reason no_peer")
    assert not any(end["was_offloaded"] for end in stage.connections(PORT))


def test_the_near_end_of_a_tunnel_offloads(stage, sshd):
    original = stage.random_file("original", 32 * MIB)
    sink = stage.serve(SINK_PORT, "socat", "-u", f"TCP-LISTEN:{SINK_PORT}", "CREATE:copy")
    stage.serve(TUNNEL_PORT, "ssh", *CLIENT, "-N", f"-L{TUNNEL_PORT}:127.0.0.1:{SINK_PORT}",
                "127.0.0.1")
    source = stage.converse("socat", "-u", "STDIN", f"TCP:127.0.0.1:{TUNNEL_PORT}")
    source.stdin.buffer.write(original.read_bytes())
    source.stdin.flush()
    stage.wait_for_offload(TUNNEL_PORT, ends=2)
    source.stdin.close()
    assert source.wait() == sink.wait() == 0
    assert filecmp.cmp(original, stage.folder / "copy", shallow=False)
