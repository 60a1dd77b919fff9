"""Provokes each reason code, and reads it from `sdp stat`."""
import os
import re
import signal

import pytest

from support.build import ROOT
from support.processes import run, wait_until
from tools.ends import End, Pair, refusing, sdp, sdp_json

# These need an RDMA device, or the lack of one on the way to another host.
RDMA_CODES = {"no_rdma", "no_key", "wrong_key", "locked_memory", "port_busy", "rdma_failed"}
# These are provoked in test/programs/test_proof.py.
PROOF_CODES = {"rewritten", "unproven"}
# And these in test/programs/test_meeting_dir.py.
DIRECTORY_CODES = {"meeting_dir_missing", "meeting_dir_denied", "meeting_dir_full"}

# What the client does to an offloaded connection.
HAND_BACKS = {
    "exec": "import subprocess; subprocess.run(['/bin/true'], pass_fds=[s.fileno()])",
    "passed": "here, there = socket.socketpair(); socket.send_fds(here, [b'x'], [s.fileno()])",
    "stdio": "libc.fdopen(s.fileno(), b'r')",
    "unsupported_call": "import fcntl; fcntl.fcntl(s, fcntl.F_SETFL, os.O_ASYNC);"
                        "fcntl.fcntl(s, fcntl.F_SETFL, 0)",
    "confined": "refuse('acct')",
}


def expect(pair, code, field="reason", size=1):
    pair.talk_until(lambda: pair.client.connection()[field] == code, code, size)
    assert re.search(rf"^{code} +[A-Z]", sdp("stat", "--pid", pair.client.pid).stdout, re.MULTILINE)


def test_every_code_has_a_test():
    provoked = {name[len("test_"):] for name in globals() if name.startswith("test_")}
    elsewhere = RDMA_CODES | PROOF_CODES | DIRECTORY_CODES
    assert set(sdp_json("stat", "--reasons")["reasons"]) <= provoked | set(HAND_BACKS) | elsewhere
    assert RDMA_CODES <= set(re.findall(r"\w+", (ROOT / "docs/reasons.md").read_text()))


@pytest.mark.parametrize("code", HAND_BACKS)
def test_hand_back(processes, code):
    pair = Pair(End(processes), End(processes)).offload()
    pair.client.do(HAND_BACKS[code])
    expect(pair, code)
    assert pair.client.connection()["was_offloaded"]


def test_not_busy(processes):
    expect(Pair(End(processes), End(processes, {"offload_after": 10**9})), "not_busy")


def test_meeting(processes):
    pair = Pair(End(processes, None), End(processes, {"offload_after": 0}))
    pair.talk(times=2)
    assert pair.client.connection()["reason"] == "meeting"


def test_no_peer(processes):
    expect(Pair(End(processes, None), End(processes)), "no_peer")


def test_rule(processes, tmp_path):
    (tmp_path / "conf").write_text("use tcp client python* 127.0.0.0/8:*\n")
    expect(Pair(End(processes), End(processes, {"config_file": tmp_path / "conf"})), "rule")


def test_config_error(processes, tmp_path):
    (tmp_path / "conf").write_text("use sdp client * *:*\nset mode fast\n")
    pair = Pair(End(processes), End(processes, {"config_file": tmp_path / "conf"}))
    expect(pair, "config_error")
    assert pair.client.connection()["config_error"].startswith(f"{tmp_path}/conf:2: mode")


def test_peer_identity(processes):
    # In a user namespace that maps nobody, no process can be shown to own anything.
    expect(Pair(End(processes), End(processes, launcher=["unshare", "--user"])), "peer_identity")


def test_version(processes):
    pair = Pair(End(processes, None), End(processes, {"offload_after": 0}))

    def meeting_place():
        pair.talk(times=2)
        with open("/proc/net/unix", errors="replace") as table:
            names = re.findall(r"@(libsdp/1/\S+)", table.read())
        return [name for name in names if f"{pair.client.port:04x}" in name
                and f"{pair.server.port:04x}" in name]

    name = wait_until(meeting_place, "the client to wait for its peer")[0]
    pair.server.do(f"later = socket.socket(socket.AF_UNIX); later.connect('\\0{name}');"
                   "later.send(struct.pack('I', 1000))")
    expect(pair, "version")


def test_no_resources(processes):
    client = End(processes)
    pair = Pair(End(processes), client)
    client.do("import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))")
    expect(pair, "no_resources")


def test_forked(processes):
    pair = Pair(End(processes), End(processes)).offload()
    pair.server.begin("answer(100, 1)")
    pair.client.do("if os.fork() == 0: ask(100, 1); os._exit(0)\nassert os.wait()[1] == 0")
    pair.server.result()
    expect(pair, "forked")


def test_inherited(processes):
    server, client = End(processes), End(processes)
    Pair(server, client).offload()
    server.do("here, there = socket.socketpair(); socket.send_fds(here, [b'x'], [s.fileno()]);"
              "s.close(); s = socket.socket(fileno=socket.recv_fds(there, 1, 1)[1][0])")
    client.begin("answer(100, 1)")
    server.do("ask(100, 1)")
    client.result()
    connection = server.connection()
    assert connection["reason"] == "inherited" and "adopt" in connection["advice"]
    assert re.search(r"^inherited +[A-Z]", sdp("stat", "--pid", server.pid).stdout, re.MULTILINE)


def test_bypassed(processes):
    pair = Pair(End(processes), End(processes)).offload()
    pair.client.do("libc.dlmopen(ctypes.c_long(-1), b'libc.so.6', os.RTLD_NOW)")
    expect(pair, "bypassed")


def test_peer_left(processes):
    pair = Pair(End(processes), End(processes)).offload()
    pair.server.do(HAND_BACKS["passed"])
    expect(pair, "peer_left")


def test_protocol_error(processes):
    pair = Pair(End(processes), End(processes)).offload()
    pair.client.process.send_signal(signal.SIGSTOP)
    os.waitpid(pair.client.pid, os.WUNTRACED)
    # A stray write in the server changes a message's type, the first of its 16 header bytes.
    pair.server.do("""
s.send(b'landmark')
[channel] = [line for line in open('/proc/self/maps') if 'libsdp-channel' in line]
start, end = (int(address, 16) for address in channel.split()[0].split('-'))
ctypes.memset(start + ctypes.string_at(start, end - start).index(b'landmark') - 16, 0x3f, 1)""")
    pair.client.process.send_signal(signal.SIGCONT)
    assert pair.client.do("s.setblocking(False) or libc.recv(s.fileno(), bytes(8), 8, 0)") == -1
    wait_until(lambda: pair.client.connection()["reason"] == "protocol_error", "the reason", 10)


def test_remote_peer(processes):
    def beside(end):
        return ["nsenter", f"--target={end.pid}", "--user", "--preserve-credentials", "--net"]

    def ip(end, script):
        run([*beside(end), "sh", "-ec", f"PATH=$PATH:/usr/sbin:/sbin; {script}"])

    client = End(processes, {"fabric": "shm"}, ["unshare", "--user", "--map-root-user", "--net"])
    client.do("None")
    server = End(processes, None, [*beside(client), "unshare", "--net"])
    server.do("None")
    ip(client, f"ip link add near type veth peer far netns {server.pid};"
               "ip address add 192.0.2.1/24 dev near; ip link set near up")
    ip(server, "ip address add 192.0.2.2/24 dev far; ip link set far up")
    expect(Pair(server, client, "192.0.2.2", "192.0.2.2"), "remote_peer")


def test_ptrace_denied(processes):
    server, client = (End(processes, {"mode": "srcavail"}, refusing("process_vm_readv"))
                      for _ in range(2))
    expect(Pair(server, client), "ptrace_denied", "zero_copy_reason", size=1 << 18)
    assert client.connection()["offloaded"]


def test_other_user(processes):
    own_pids = ["unshare", "--user", "--map-current-user", "--pid", "--fork", "--kill-child"]
    server = End(processes, {"mode": "srcavail"})
    client = End(processes, {"mode": "srcavail"}, own_pids)
    client.pid = client.do("int(os.readlink('/proc/self'))")
    expect(Pair(server, client), "other_user", "zero_copy_reason", size=1 << 18)
    assert client.connection()["offloaded"]
    # As its namespace's init it would ignore SIGTERM.
    client.process.stdin.close()


def test_old_kernel(processes):
    # Each getsockopt is given the size of Linux 4.18's tcp_info.
    old = ["strace", "--output=/dev/null", "--trace=getsockopt",
           "--inject=getsockopt:poke_enter=@arg5=c8000000"]
    client = End(processes, {}, old)
    client.pid = client.do("os.getpid()")
    expect(Pair(End(processes), client), "old_kernel")


def test_max_memory(processes):
    expect(Pair(End(processes), End(processes, {"max_memory": "64K"})), "max_memory")


def test_stalled(processes):
    pair = Pair(End(processes), End(processes)).offload()
    pair.client.do("s.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 60_000)")
    pair.client.do("s.send(bytes(1 << 20), socket.MSG_DONTWAIT)")
    wait_until(lambda: pair.client.connection()["reason"] == "stalled", "the reason", 10)
