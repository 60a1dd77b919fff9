"""What a puppet in a container can do with its sockets. tenants.py drives it."""
import array
import collections
import fcntl
import os
import resource
import select
import selectors
import socket
import struct
import threading
import time

from introspection import record, without_delay

PATIENCE = 20
BLOCK = bytes(range(251)) * 300
TAG = struct.Struct("2I")
# From sdp/meeting/introduction.h.
WORDS = struct.Struct("=IIQ18s18sIII")
# From fabric/shm/segment.h.
SEGMENT_SIZE = (1 + 2 * 66) << 16
SO_COOKIE, NETLINK_SOCK_DIAG, SOCK_DIAG_BY_FAMILY, REQUEST, DUMP = 57, 4, 20, 1, 0x300


def patient(connection):
    """Python's own time-outs would put a poll before each call."""
    for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
        connection.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", PATIENCE, 0))
    return without_delay(connection)


def allow_many_descriptors():
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 16384), most))


def listen_at(port, host="::"):
    return socket.create_server((host, port), backlog=4096, dualstack_ipv6=host == "::",
                                family=socket.AF_INET6 if ":" in host else socket.AF_INET)


def dial(host, port, source=None):
    made = patient(socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET))
    if source:
        made.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        made.bind(tuple(source))
    made.connect((host, port))
    return made


def exchange(connections, asks, rounds, size=100):
    for turn in range(rounds):
        message = BLOCK[turn % 251:][:size]
        for each in connections * asks:
            each.sendall(message)
        for each in connections:
            assert each.recv(size, socket.MSG_WAITALL) == message
            if not asks:
                each.sendall(message)


def pour(connection, total, offset=0, flags=0):
    """Returns the offset that it has reached, which is early if the socket refuses."""
    try:
        while offset < total:
            offset += connection.send(BLOCK[offset % 251:][:min(65536, total - offset)], flags)
    except BlockingIOError:
        pass
    return offset


def pour_for_ever(connection, piece, ledger):
    """The file gets a byte for each piece that send has accepted."""
    with open(ledger, "wb", buffering=0) as pieces:
        while True:
            connection.sendall(BLOCK[:piece])
            pieces.write(b".")


def descriptor_count():
    """Without bells, which are made when a thread first needs one, and then kept."""
    with open("/proc/self/net/unix") as sockets:
        return len(os.listdir("/proc/self/fd")) - sockets.read().count("@libsdp/bell/")


def drain(connection, total=1 << 62):
    """Checks what pour sent. Returns how much came, and what ended it."""
    offset = 0
    try:
        while offset < total and (got := connection.recv(min(65536, total - offset))):
            assert got == BLOCK[offset % 251:][:len(got)], f"wrong bytes at {offset}"
            offset += len(got)
    except ConnectionResetError:
        return offset, "reset"
    return offset, "end"


def error_of(work):
    try:
        work()
    except OSError as error:
        return type(error).__name__


def wait_for(connection, how, writing=False):
    """Whether it became ready. The pipe keeps poll and select from sleeping on a futex."""
    pipe = os.pipe()
    event = select.POLLOUT if writing else select.POLLIN
    began = time.monotonic()
    if how == "blocking":
        ready = connection.recv(1, socket.MSG_PEEK)
    elif how == "select":
        wanted = ([pipe[0]], [connection]) if writing else ([pipe[0], connection], [])
        ready = any(select.select(*wanted, [], PATIENCE))
    elif how == "two_threads":
        found = []
        other = threading.Thread(target=lambda: found.append(wait_for(connection, "poll", writing)))
        other.start()
        ready = wait_for(connection, "epoll", writing)
        other.join()
        ready = ready and found == [True]
    else:
        waiter = select.poll() if how == "poll" else select.epoll()
        waiter.register(pipe[0], select.POLLIN)
        waiter.register(connection, event | (select.EPOLLET if how == "epoll_edge" else 0))
        ready = waiter.poll(PATIENCE * (1000 if how == "poll" else 1))
    for end in pipe:
        os.close(end)
    return bool(ready) and time.monotonic() - began < PATIENCE / 2


def hand_over_to_child():
    """The child takes the puppet's commands from here on."""
    if child := os.fork():
        os._exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


def serve_crowd(listener, connections):
    """A connection's first request, which TCP carries, says whose it is."""
    waiter, owners, tally = selectors.DefaultSelector(), {}, collections.Counter()
    waiter.register(listener, selectors.EVENT_READ)
    while tally["closed"] < connections:
        events = waiter.select(PATIENCE)
        assert events, f"stalled at {tally}"
        for key, _ in events:
            each = key.fileobj
            if each is listener:
                waiter.register(patient(listener.accept()[0]), selectors.EVENT_READ)
            elif tag := each.recv(TAG.size, socket.MSG_WAITALL):
                tally["crossed"] += owners.setdefault(each, tag) != tag
                each.sendall(owners[each])
            else:
                tally["closed"] += 1
                del owners[each]
                waiter.unregister(each)
                each.close()
    return tally


def join_crowd(number, source, ports, server, start, rounds):
    """Every client connects at the same times from the same ports, and sends as much."""
    connections = {}
    for index, port in enumerate(ports):
        time.sleep(max(0, start + index / 200 - time.monotonic()))
        connections[TAG.pack(number, port)] = dial(*server, (source, port))
    tally = collections.Counter()
    for _ in range(rounds):
        for tag, each in connections.items():
            each.sendall(tag)
        for tag, each in connections.items():
            tally["crossed"] += each.recv(TAG.size, socket.MSG_WAITALL) != tag
    for each in connections.values():
        state = record(each)
        tally["offloaded" if state and state["received_by_sdp"] else "on_tcp"] += 1
        tally["refuted"] += bool(state) and state["reason"] == "rewritten"
        each.close()
    return tally


def call_at(entry, with_ticket):
    """Introduces itself at a server's entry as a client would, and returns the line."""
    line = socket.socket(socket.AF_UNIX)
    loans = [socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM),
             socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, NETLINK_SOCK_DIAG)]
    bell = os.urandom(8)
    loans[0].bind("")
    call_at.bell = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    call_at.bell.bind("\0libsdp/bell/" + bell.hex())
    if with_ticket:
        [cookie] = struct.unpack("Q", loans[0].getsockopt(socket.SOL_SOCKET, SO_COOKIE, 8))
        line.bind(os.path.join(os.path.dirname(entry), f"libsdp-ticket-{cookie:x}"))
    line.connect(entry)
    words = WORDS.pack(1, 0, *struct.unpack("Q", bell), b"", b"", 0, (1 << 32) - 1, 0)
    socket.send_fds(line, [words], array.array("i", [each.fileno() for each in loans]))
    return line


def descriptors_from(line):
    try:
        return socket.recv_fds(line, WORDS.size, 4)[1]
    except ConnectionResetError:
        return []


def shown_by(probe, local, remote, flags=0):
    """Whether a sock_diag socket answers a question about that IPv4 socket, or for a listing."""
    hosts = [socket.inet_aton(host).ljust(16, b"\0") for host, _ in (local, remote)]
    body = (struct.pack("4BI", socket.AF_INET, socket.IPPROTO_TCP, 0, 0, 0xFFFFFFFF)
            + struct.pack("!2H", local[1], remote[1]) + b"".join(hosts) + bytes(4) + b"\xff" * 8)
    probe.send(struct.pack("I2H2I", 16 + len(body), SOCK_DIAG_BY_FAMILY, REQUEST | flags, 0, 0)
               + body)
    return error_of(lambda: probe.recv(65536, socket.MSG_DONTWAIT)) is None


def packed(address):
    return bytes(10) + b"\xff\xff" + socket.inet_aton(address[0]) + struct.pack("!H", address[1])


class Impostor:
    """Waits where the server of a diverted connection would."""

    def __init__(self, source, dialled):
        self.listener = listen_at(0, source[0])
        self.ends = (self.listener.getsockname(), source)
        self.own = dial(*self.ends[0], source), self.listener.accept()[0]
        self.name = socket.socket(socket.AF_UNIX)
        self.name.bind(f"\0libsdp/dialled/1/{packed(source).hex()}/{packed(dialled).hex()}")
        self.name.listen()
        self.segment = os.memfd_create("impostor", os.MFD_ALLOW_SEALING)
        os.ftruncate(self.segment, SEGMENT_SIZE)
        fcntl.fcntl(self.segment, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)

    def answer(self):
        with self.name.accept()[0] as line:
            line.recv(WORDS.size)
            words = WORDS.pack(1, 0, 1, *map(packed, self.ends), 0, 0, 0)
            socket.send_fds(line, [words], [self.segment])

    def segment_is_untouched(self):
        """But for the one byte that says that it was turned down."""
        return len(os.pread(self.segment, SEGMENT_SIZE, 0).replace(b"\0", b"")) == 1
