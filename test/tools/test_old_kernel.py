"""With the system calls and seals of Linux 4.19, a connection offloads, and sdp stat sees it."""
import sys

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
