"""What an old kernel allows is used, and sdp stat says why the rest is not."""
import sys
from pathlib import Path

import pytest

from tools.ends import End, Pair, sdp_json

# A seccomp filter, and then the command. Later calls have numbers from 424 on every architecture.
AS_LINUX_4_19 = [sys.executable, "-c", """
import ctypes, errno, os, struct, sys
load, at_least, equal, has_bits, give = 0x20, 0x35, 0x15, 0x45, 0x06
fcntl = 25 if os.uname().machine == "aarch64" else 72
add_seals, future_write, fail, allow = 1033, 0x10, 0x50000, 0x7fff0000
steps = [(load, 0, 0, 0), (at_least, 0, 1, 424), (give, 0, 0, fail | errno.ENOSYS),
         (equal, 0, 5, fcntl), (load, 0, 0, 24), (equal, 0, 3, add_seals), (load, 0, 0, 32),
         (has_bits, 0, 1, future_write), (give, 0, 0, fail | errno.EINVAL), (give, 0, 0, allow)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
prctl, word = ctypes.CDLL(None).prctl, ctypes.c_ulong
assert prctl(38, word(1), word(0), word(0), word(0)) == 0
assert prctl(22, word(2), struct.pack("HP", len(steps), ctypes.addressof(code))) == 0
os.execv(sys.argv[1], sys.argv[1:])
"""]


def test_it_goes_by_bcopy_and_says_why(processes):
    server, client = (End(processes, {"mode": "srcavail"}, AS_LINUX_4_19) for _ in range(2))
    Pair(server, client).offload().talk(times=10, size=1 << 20)
    connection = client.connection()
    assert connection["sent"]["bcopy"] >= 10 << 20 and connection["sent"]["srcavail"] == 0
    assert connection["zero_copy_reason"] == "old_kernel"
    assert sdp_json("stat", "--pid", server.pid)["connections"][0]["fabric"] == "shm"


@pytest.mark.skipif(Path("/sys/class/infiniband").exists(),
                    reason="the kernel's RDMA core would vouch for its fork, whatever its release")
def test_rdma_is_refused_before_linux_5_12(processes):
    host = """PATH=$PATH:/usr/sbin:/sbin; ip link set lo up; ip address add 192.0.2.1/32 dev lo
        mount -t tmpfs tmpfs /dev; mkdir /dev/infiniband; touch /dev/null /dev/infiniband/rdma_cm
        exec setarch --uname-2.6 "$@" """
    launcher = ["unshare", "--user", "--map-root-user", "--net", "--mount", "sh", "-ec", host, "-"]
    client = End(processes, {"fabric": "verbs", "trust_fabric": "yes"}, launcher)
    client.do("None")
    server = End(processes, None,
                 ["nsenter", f"--target={client.pid}", "--user", "--preserve-credentials", "--net"])
    pair = Pair(server, client, "192.0.2.1", "192.0.2.1")
    pair.talk_until(lambda: client.connection()["reason"] not in ("not_busy", "meeting"), "an end")
    assert client.connection()["reason"] == "old_kernel"
