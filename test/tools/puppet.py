"""One end of a connection: runs each line of JSON-quoted Python that the test sends it."""
import ctypes
import json
import os
import socket
import struct
import sys

libc = ctypes.CDLL(None, use_errno=True)
listener = s = None


def listen(host="127.0.0.1"):
    global listener
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server((host, 0), family=family, dualstack_ipv6=host == "::")
    return listener.getsockname()[1]


def accept():
    global s
    s, _ = listener.accept()


def connect(port, host="127.0.0.1", family=None):
    global s
    usual = socket.AF_INET6 if ":" in host else socket.AF_INET
    s = socket.socket(family or usual)
    if family:
        # Python would take the address for one of that family's.
        s = socket.socket(fileno=s.detach(), family=usual)
    s.connect((host, port))
    return s.getsockname()[1]


def ask(times, size):
    for _ in range(times):
        s.sendall(b"?" * size)
        assert s.recv(1) == b"!"


def answer(times, size):
    for _ in range(times):
        assert s.recv(size, socket.MSG_WAITALL) == b"?" * size
        s.sendall(b"!")


def refuse(call):
    """Adds a seccomp filter under which the named system call fails with EPERM."""
    numbers = {"process_vm_readv": (310, 270), "memfd_create": (319, 279), "acct": (163, 89)}
    number = numbers[call][os.uname().machine == "aarch64"]
    steps = [(0x20, 0, 0, 0), (0x15, 0, 1, number), (0x06, 0, 0, 0x50001), (0x06, 0, 0, 0x7fff0000)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    no_new_privileges, set_seccomp, word = 38, 22, ctypes.c_ulong
    assert libc.prctl(no_new_privileges, word(1), word(0), word(0), word(0)) == 0
    assert libc.prctl(set_seccomp, word(2), struct.pack("HP", 4, ctypes.addressof(code))) == 0


def serve():
    commands, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    for line in commands:
        source = json.loads(line)
        try:
            code = compile(source, "command", "eval")
        except SyntaxError:
            code = compile(source, "command", "exec")
        print(json.dumps(eval(code, globals()), default=str), file=replies, flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--refusing"]:
        refuse(sys.argv[2])
        os.execvp(sys.argv[3], sys.argv[3:])
    serve()
