"""churn.py CONNECTIONS: opens, offloads and closes connections between two processes.

Each process prints what it holds after a warm-up, and again at the end.
"""
import json
import os
import select
import socket
import sys
import time

from introspection import is_offloaded, segments, usage, without_delay

WARM_UP = 200
LARGE = bytes(200_000)


def serve(listener, poller, number):
    """Echoes until told to stop. How the connection then ends depends on its number."""
    connection = without_delay(listener.accept()[0])
    poller.register(connection, select.EPOLLIN)
    while poller.poll() and connection.recv(1) == b"?":
        connection.sendall(b"!")
    if number % 2:
        poller.unregister(connection)
    if number % 8 == 0:
        connection.sendall(LARGE)
    connection.close()


def ask(listener, _poller, number):
    with without_delay(socket.create_connection(listener.getsockname())) as connection:
        while not is_offloaded(connection):
            connection.sendall(b"?")
            assert connection.recv(1) == b"!"
        if number % 8 == 0:
            connection.shutdown(socket.SHUT_WR)
            assert connection.recv(len(LARGE) + 1, socket.MSG_WAITALL) == LARGE
        elif number % 3 == 0:
            connection.sendall(b".")
            assert connection.recv(1) == b""


def settled_usage():
    """The last closes may still be finishing in the background."""
    give_up = time.monotonic() + 20
    while segments() and time.monotonic() < give_up:
        time.sleep(0.01)
    return {**usage(), "segments": segments()}


def main(connections):
    listener = socket.create_server(("127.0.0.1", 0))
    child = os.fork()
    act, poller, held = serve if child else ask, select.epoll(), []
    for count in (WARM_UP, connections):
        for number in range(count):
            act(listener, poller, number)
        held.append(settled_usage())
    if child:
        assert os.waitpid(child, 0)[1] == 0
    print(json.dumps(held))


main(int(sys.argv[1]))
