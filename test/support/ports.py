"""Finds free loopback ports, and waits for servers to listen on them."""
import socket
from pathlib import Path

from support.processes import wait_until

LISTEN_STATE = "0A"
_handed_out = set()


def free_port():
    """A port that is free, and that no earlier call returned."""
    while True:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        if port not in _handed_out:
            _handed_out.add(port)
            return port


def is_listening(port, pid="self"):
    """Looks in pid's network namespace. It does not connect: some servers accept only once."""
    tables = [Path(f"/proc/{pid}/net/{name}") for name in ("tcp", "tcp6")]
    rows = [line.split() for table in tables if table.exists()
            for line in table.read_text().splitlines()[1:]]
    return any(row[1].endswith(f":{port:04X}") and row[3] == LISTEN_STATE for row in rows)


def wait_for_listener(process, port):
    def ready():
        assert process.poll() is None, f"{process.args} ended with {process.returncode}"
        return is_listening(port, process.pid)

    wait_until(ready, f"{process.args[0]} to listen on port {port}")
