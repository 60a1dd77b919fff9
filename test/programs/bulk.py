"""bulk.py WRITES: sends that many blocking writes of 1 MiB to a child, which checks them."""
import os
import random
import socket
import sys

from introspection import is_offloaded, without_delay

BLOCK = random.Random(0).randbytes(1 << 20)


def write(connection, count):
    while not is_offloaded(connection):
        connection.sendall(b"?")
        assert connection.recv(1) == b"!"
    connection.sendall(b".")
    for _ in range(count):
        assert connection.recv(1) == b"!"
        connection.sendall(BLOCK)


def read(connection, count):
    while connection.recv(1) == b"?":
        connection.sendall(b"!")
    for _ in range(count):
        connection.sendall(b"!")
        assert connection.recv(len(BLOCK), socket.MSG_WAITALL) == BLOCK


def main(count):
    listener = socket.create_server(("127.0.0.1", 0))
    if child := os.fork():
        write(without_delay(socket.create_connection(listener.getsockname())), count)
        assert os.waitpid(child, 0)[1] == 0
    else:
        read(without_delay(listener.accept()[0]), count)


main(int(sys.argv[1]))
