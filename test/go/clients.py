"""clients.py KIND PORT [FILE]: loads a server from four threads, and checks every answer.

It prints how many bytes were checked.
"""
import base64
import http.client
import json
import random
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

KIND, PORT = sys.argv[1], int(sys.argv[2])
ROUNDS = 1500


def pages(_client):
    page = Path(sys.argv[3]).read_bytes()
    connection = http.client.HTTPConnection("127.0.0.1", PORT)
    for _ in range(ROUNDS):
        connection.request("GET", "/page")
        assert connection.getresponse().read() == page
    return ROUNDS * len(page)


def etcd(client):
    connection = http.client.HTTPConnection("127.0.0.1", PORT)

    def call(name, **fields):
        connection.request("POST", f"/v3/kv/{name}", json.dumps(fields).encode())
        return json.load(connection.getresponse())

    key = base64.b64encode(b"key %d" % client).decode()
    for turn in range(ROUNDS):
        if turn % 100 == 0:
            value = base64.b64encode(random.Random(client * ROUNDS + turn).randbytes(6000)).decode()
            call("put", key=key, value=value)
        assert call("range", key=key)["kvs"][0]["value"] == value
    return ROUNDS * len(value)


def nats(client):
    stream = socket.create_connection(("127.0.0.1", PORT)).makefile("rwb")
    assert stream.readline().startswith(b"INFO")
    stream.write(b'CONNECT {"verbose": false}\r\nSUB s%d 1\r\n' % client)
    source = random.Random(client)
    for _ in range(ROUNDS):
        message = source.randbytes(6000) + b"\r\n"
        stream.write(b"PUB s%d 6000\r\n%s" % (client, message))
        stream.flush()
        while (line := stream.readline()) == b"PING\r\n":
            stream.write(b"PONG\r\n")
        assert line == b"MSG s%d 1 6000\r\n" % client
        assert stream.read(len(message)) == message
    return 2 * ROUNDS * 6000


with ThreadPoolExecutor(4) as threads:
    print(sum(threads.map({"pages": pages, "etcd": etcd, "nats": nats}[KIND], range(4))))
