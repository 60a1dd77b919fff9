"""late_ring.py PLUGIN LOADING READER: writes plainly, through a new ring, and plainly again.

It prints what a child has read. LOADING is early; or after the offload: late, deleted, or aside, on
another thread. The READER is running, stopped meanwhile, or reads through a ring of its own.
"""
import contextlib
import ctypes
import json
import os
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

from introspection import is_offloaded, record, without_delay

PLUGIN, LOADING, READER = sys.argv[1:]
ROUNDS = 300


def load():
    function = ctypes.CDLL(PLUGIN).through_ring
    function.restype = ctypes.c_long
    return function


def talk(connection):
    connection.sendall(b"?")
    assert connection.recv(1) == b"!"


def write(connection, child, hearing):
    while record(connection) and not is_offloaded(connection):
        talk(connection)
    for _ in range(ROUNDS):
        talk(connection)
    before = record(connection)
    through_ring = ThreadPoolExecutor().submit(load).result() if LOADING == "aside" else load()
    if LOADING == "deleted":
        os.remove(PLUGIN)
    connection.sendall(b".")
    assert hearing.recv(1) == b"."
    if READER == "stopped":
        os.kill(child, signal.SIGSTOP)
        os.waitpid(child, os.WUNTRACED)
    with contextlib.suppress(OSError):
        connection.sendall(b"one ")
        through_ring(1, connection.fileno(), b"two ", 4)
        connection.sendall(b"three")
    after = record(connection)
    os.kill(child, signal.SIGCONT)
    print(json.dumps({"before": before, "after": after, **json.loads(hearing.recv(1000))}))
    assert os.waitpid(child, 0)[1] == 0


def read(connection, telling, through_ring):
    def receive():
        if READER != "ring":
            return connection.recv(100)
        piece = ctypes.create_string_buffer(100)
        count = through_ring(0, connection.fileno(), piece, 100)
        if count < 0:
            raise OSError(-count, "the ring's receive")
        return piece.raw[:count]

    while connection.recv(1) == b"?":
        connection.sendall(b"!")
    telling.send(b".")
    got, was_reset = b"", False
    try:
        while len(got) < len("one two three") and (piece := receive()):
            got += piece
    except OSError:
        was_reset = True
    telling.send(json.dumps({"got": got.decode(), "was_reset": was_reset}).encode())


def main():
    early = load() if LOADING == "early" else None
    listener = socket.create_server(("127.0.0.1", 0))
    hearing, telling = socket.socketpair(type=socket.SOCK_SEQPACKET)
    if child := os.fork():
        write(without_delay(socket.create_connection(listener.getsockname())), child, hearing)
    else:
        read(without_delay(listener.accept()[0]), telling, early)


main()
