"""One end of a connection, run in a guest under the library.

usage: end.py listen|connect ADDRESS PORT STEP...

Each step names a method of End, with its arguments after colons. Reports are lines of JSON.
"""
import contextlib
import ctypes
import fcntl
import glob
import itertools
import json
import os
import random
import select
import signal
import socket
import struct
import sys
import threading
import time

RECORD_LEVEL, RECORD_OPTION = 0x534450, 1
MODES = ("tcp", "bcopy", "srcavail", "sinkavail")
COUNTERS = ("srcavail_threshold sinkavail_threshold adverts cancels hand_backs work_requests "
            "signalled inline_sends registrations wakeups receiver_not_ready").split()
with open("sdp/stats/reason.h") as header:
    REASONS = [line.split("(")[1].split(",")[0] for line in header if line.startswith("    X(")]

# The stream repeats a block of prime length, so that a slip of any likely size shows.
PERIOD = 1_000_003
LARGEST_CALL = 1 << 20
PATTERN = memoryview(random.Random(1).randbytes(PERIOD) * 3)
PATIENCE = 90
CROWD_PATIENCE_FOR_EACH = 20
CLASH_PATIENCE = 3
CLONE_NEWNET = 0x40000000
IO_URING_SETUP = 425


def record(connection):
    fields = struct.unpack_from("Ii8B19Q", connection.getsockopt(RECORD_LEVEL, RECORD_OPTION, 256))
    return {"offloaded": bool(fields[2] and fields[3]), "was_offloaded": bool(fields[4]),
            "fabric": (None, "shm", "verbs")[fields[5]], "reason": REASONS[fields[6]],
            "zero_copy_reason": REASONS[fields[7]], "sent": dict(zip(MODES, fields[10:14])),
            "received": dict(zip(MODES, fields[14:18])), **dict(zip(COUNTERS, fields[18:]))}


def say(**facts):
    print(json.dumps(facts), flush=True)


def pinned_kibibytes():
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmPin"))


def switches_of_the_librarys_thread():
    for task in glob.glob("/proc/self/task/*/status"):
        with contextlib.suppress(OSError), open(task) as status:
            fields = dict(line.split(":", 1) for line in status)
            if fields["Name"].strip() == "libsdp" and fields["Tgid"] != fields["Pid"]:
                return int(fields["voluntary_ctxt_switches"])


def break_queue_pairs(*_):
    """Puts this process's queue pairs into the error state, by the kernel's own command."""
    modify_qp, state, error, size = 26, 1, 6, 120
    for fd in os.listdir("/proc/self/fd"):
        with contextlib.suppress(FileNotFoundError):
            if "/uverbs" in os.readlink(f"/proc/self/fd/{fd}"):
                for handle in range(128):
                    command = struct.pack("IHH64xII24xB15x", modify_qp, size // 4, 0, handle, state,
                                          error)
                    with contextlib.suppress(OSError):
                        os.write(int(fd), command)


def resources():
    """What this process holds: descriptors, pinned memory and RDMA objects."""
    # A thread gets a bell whenever it first needs one, and keeps it.
    with open("/proc/net/unix") as table:
        bells = {f"socket:[{line.split()[6]}]" for line in table if "libsdp/bell" in line}
    held = []
    for fd in os.listdir("/proc/self/fd"):
        with contextlib.suppress(FileNotFoundError):
            held.append(os.readlink(f"/proc/self/fd/{fd}"))
    assert sum(each in bells for each in held) <= 2
    with os.popen("env -u LD_PRELOAD rdma resource") as objects:
        return [sum(each not in bells for each in held), pinned_kibibytes(), objects.read()]


class End:
    def __init__(self, role, address, port):
        self.address = (address, int(port))
        self.listener = None
        if role == "listen":
            family = socket.AF_INET6 if ":" in address else socket.AF_INET
            self.listener = socket.create_server(self.address, family=family, backlog=1024)
            say(listening=True)
        self.socket = self.open()
        self.sent = self.received = self.longest_pause = 0

    def open(self):
        connection = self.listener.accept()[0] if self.listener else socket.create_connection(
            self.address)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return connection

    def agree(self, connection, ready):
        """One round trip, which tells both ends whether both are ready."""
        if self.listener:
            ready = connection.recv(1) == b"y" and ready
            connection.send(b"y" if ready else b"n", socket.MSG_DONTWAIT)
            return ready
        connection.send(b"y" if ready else b"n", socket.MSG_DONTWAIT)
        return connection.recv(1) == b"y"

    def until(self, reason="none", connections=None, patience=PATIENCE):
        """Trades bytes until both ends are offloaded, or show the reason that each expects."""
        waiting = connections or [self.socket]
        deadline = time.monotonic() + patience

        def arrived(connection):
            now = record(connection)
            assert time.monotonic() < deadline, now
            return now["offloaded"] if reason == "none" else reason in (now["reason"], "any")
        while waiting := [each for each in waiting if not self.agree(each, arrived(each))]:
            time.sleep(0.01)

    def send(self, total, size=LARGEST_CALL):
        """A total of 0 means for ever."""
        end = self.sent + (int(total) or 1 << 62)
        try:
            while self.sent < end:
                offset = self.sent % PERIOD
                count = min(int(size), end - self.sent)
                self.sent += self.socket.send(PATTERN[offset:offset + count])
        except (ConnectionResetError, ConnectionAbortedError, BrokenPipeError):
            say(ending="reset")

    def receive(self, total=0):
        """A total of 0 means up to the stream's end."""
        end = self.received + (int(total) or 1 << 62)
        buffer = bytearray(LARGEST_CALL)
        try:
            while self.received < end:
                began = time.monotonic()
                count = self.socket.recv_into(buffer, min(len(buffer), end - self.received))
                self.longest_pause = max(self.longest_pause, time.monotonic() - began)
                if count == 0:
                    return say(ending="eof", total=self.received)
                offset = self.received % PERIOD
                assert buffer[:count] == bytes(PATTERN[offset:offset + count]), self.received
                self.received += count
        except (ConnectionResetError, ConnectionAbortedError):
            say(ending="reset", total=self.received)

    def pour(self, mode, total, size):
        """The client sends until `mode` has carried `total`. A slow moment only adds rounds."""
        deadline = time.monotonic() + PATIENCE
        counts = "received" if self.listener else "sent"
        while not self.agree(self.socket, record(self.socket)[counts][mode] >= int(total)):
            assert time.monotonic() < deadline, record(self.socket)
            (self.receive if self.listener else self.send)(size)

    def duplex(self, mode):
        """Streams both ways at once, from when `mode` has carried some until after a failover."""
        signal.signal(signal.SIGUSR1, break_queue_pairs)
        sizes = random.Random(self.address[1] + bool(self.listener))
        reasons = []

        def write():
            # Three more rounds go on TCP.
            rounds_left, announced = 3, False
            while rounds_left:
                self.send(sizes.randrange(1, 300_000), sizes.choice([5000, 70_000, LARGEST_CALL]))
                now = record(self.socket)
                if not announced and now["sent"][mode] and now["received"][mode]:
                    say(streaming=(announced := True))
                if now["reason"] != "none":
                    reasons.append(now["reason"])
                rounds_left -= bool(reasons)
            self.shutdown()
        writer = threading.Thread(target=write, daemon=True)
        writer.start()
        self.receive()
        writer.join()
        say(sent=self.sent, reasons=reasons, longest_pause=self.longest_pause)

    def break_own_queue_pair(self):
        break_queue_pairs()

    def unseen_ring(self):
        """Makes an io_uring, and takes away the mark by which the library knows that it saw it."""
        ring = ctypes.CDLL(None).syscall(IO_URING_SETUP, 1, ctypes.create_string_buffer(120))
        fcntl.fcntl(ring, fcntl.F_SETSIG, 0)

    def plain(self):
        """Answers the other end's `until`, for an end that runs without the library."""
        while not self.agree(self.socket, True):
            time.sleep(0.01)

    def pause(self):
        """Until the test sends SIGUSR1."""
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        say(paused=True)
        signal.sigwait([signal.SIGUSR1])

    def rest(self, seconds):
        time.sleep(float(seconds))

    def readable(self):
        assert select.select([self.socket], [], [], PATIENCE)[0]

    def report(self, name="record"):
        say(**{name: record(self.socket)})

    def close(self):
        self.socket.close()

    def shutdown(self):
        self.socket.shutdown(socket.SHUT_WR)

    def fork(self):
        """The remaining steps are the child's."""
        if child := os.fork():
            sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))

    def drop_privileges(self):
        os.setgid(65534)
        os.setuid(65534)

    def confine(self):
        """Retires the library's thread, as a sandbox does, and tells what is still held."""
        assert ctypes.CDLL(None).unshare(CLONE_NEWNET) == 0
        say(pinned=pinned_kibibytes(), threads=len(os.listdir("/proc/self/task")))

    def brief(self, count):
        """Connections that the server closes at every stage of their meeting. None may be reset."""
        stages = []
        for number in range(int(count)):
            with self.open() as connection:
                if self.listener:
                    # The first goes on until it has a channel, however long that takes here.
                    deadline = time.monotonic() + PATIENCE
                    done = 0
                    while done < number - 1 if number else not record(connection)["work_requests"]:
                        assert time.monotonic() < deadline, record(connection)
                        connection.send(b"?")
                        assert connection.recv(1) == b"!"
                        done += 1
                    connection.send(b".")
                    now = record(connection)
                    has_channel = now["work_requests"] > 0
                    stages.append("offloaded" if now["was_offloaded"] else
                                  "proof" if has_channel else now["reason"])
                    continue
                while (word := connection.recv(1)) == b"?":
                    select.select([], [], [], 0.002)
                    connection.send(b"!")
                assert (word, connection.recv(1)) == (b".", b"")
        say(stages=stages)

    def bystander(self):
        """A child that closes its copy, and leaves."""
        if os.fork() == 0:
            self.socket.close()
            sys.exit(0)
        assert os.wait()[1] == 0

    def compare(self, total):
        """Leaves the rest of the stream to a program that runs without the library."""
        with open("/tmp/rest", "wb") as rest:
            for offset in range(self.received, int(total), PERIOD):
                start = offset % PERIOD
                rest.write(PATTERN[start:start + min(PERIOD, int(total) - offset)])
        os.set_inheritable(self.socket.fileno(), True)
        os.execve("/bin/sh", ["sh", "-c", f"cmp - /tmp/rest <&{self.socket.fileno()}"], {})

    def twins(self):
        """Two more connections, from one port to two. The client says why each is on TCP."""
        host, port = self.address
        if self.listener:
            listeners = [self.listener, socket.create_server((host, port + 1000))]
            self.agree(self.socket, True)
            pair = [listener.accept()[0] for listener in listeners]
        else:
            pair = [socket.socket(), socket.socket()]
            for connection in pair:
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                connection.bind(("", port + 2000))
            self.agree(self.socket, True)
            for connection, to in zip(pair, (port, port + 1000)):
                connection.connect((host, to))

        def reasons():
            return [] if self.listener else sorted(record(each)["reason"] for each in pair)
        deadline = time.monotonic() + PATIENCE
        while not self.agree(self.socket, bool(self.listener) or "port_busy" in reasons()):
            assert time.monotonic() < deadline, reasons()
            for connection in pair:
                self.agree(connection, True)
        say(reasons=reasons())

    def clash(self, tries, front, first_source, step):
        """Pairs of connections that a rule makes look alike. The first of each goes to `front`.

        They carry the same bytes for as long as the library needs, and then their own numbers.
        """
        host, port = self.address
        reasons, clashes = [], 0
        for source in range(int(first_source), int(first_source) + 2 * int(tries), 2):
            # Python leaves this signal alone, so it ends a call that hangs.
            signal.alarm(PATIENCE // 2)
            if self.listener:
                pair = [self.open(), self.open()]
                clashes += pair[0].getpeername()[1] == source + int(step)
            else:
                pair = [socket.socket(), socket.socket()]
                for number, connection in enumerate(pair):
                    connection.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    connection.bind(("", source + number * int(step)))
                for connection, to in zip(pair, (int(front), port)):
                    connection.connect((host, to))
            deadline = time.monotonic() + CLASH_PATIENCE
            for batch in itertools.count():
                for _ in range(20):
                    self.trade(pair, [b"=", b"="])
                undecided = any(record(each)["reason"] == "meeting" for each in pair)
                if self.agree(self.socket,
                              batch >= 4 and (not undecided or time.monotonic() > deadline)):
                    break
            for _ in range(4):
                self.trade(pair, [b"0", b"1"])
            assert not any(record(each)["was_offloaded"] for each in pair)
            reasons += [record(each)["reason"] for each in pair]
            self.agree(self.socket, True)
            for connection in pair:
                connection.close()
        signal.alarm(0)
        say(reasons=reasons, clashes=clashes)

    def trade(self, pair, words):
        """One round trip on each. The second goes first, so that it gets the port on RDMA."""
        turns = list(zip(pair, words))[::-1]
        for sends in (not self.listener, bool(self.listener)):
            for connection, word in turns:
                if sends:
                    connection.sendall(word)
                else:
                    assert (got := connection.recv(1)) == word, f"got {got}, not {word}"

    def trickle(self, size):
        """Sends, hearing nothing, until a hundred more calls have followed the offload."""
        deadline = time.monotonic() + PATIENCE
        while not record(self.socket)["sent"]["bcopy"]:
            assert time.monotonic() < deadline, record(self.socket)
            self.send(size)
            time.sleep(0.002)
        self.send(100 * int(size), size)
        say(total=self.sent)

    def count(self, messages, size):
        """The client sends, one message a call. getppid marks the stretch for a tracer."""
        self.agree(self.socket, True)
        self.report("before")
        os.getppid()
        if self.listener:
            buffer = bytearray(int(size))
            for _ in range(int(messages)):
                assert self.socket.recv_into(buffer, 0, socket.MSG_WAITALL) == len(buffer)
        else:
            for _ in range(int(messages)):
                self.socket.sendall(PATTERN[:int(size)])
        self.agree(self.socket, True)
        os.getppid()
        self.report("after")
        self.agree(self.socket, True)

    def round_trips(self, count, way="recv", rest=0):
        """64 bytes each way. The client rests before each, and both wait in `way`."""
        events = select.epoll()
        if way == "epoll":
            events.register(self.socket, select.EPOLLIN)

        def spin():
            while True:
                with contextlib.suppress(BlockingIOError):
                    return self.socket.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
        wait = {"spin": spin, "recv": lambda: None, "epoll": events.poll,
                "poll": lambda: select.select([self.socket], [], [])}[way]
        self.agree(self.socket, True)
        before, switches = record(self.socket), switches_of_the_librarys_thread()
        began = time.time()
        os.getppid()
        for _ in range(int(count)):
            if not self.listener:
                if rest:
                    self.rest(rest)
                self.socket.send(PATTERN[:64])
            wait()
            assert self.socket.recv(64) == PATTERN[:64]
            if self.listener:
                self.socket.send(PATTERN[:64])
        os.getppid()
        say(**{way: {"switches": switches_of_the_librarys_thread() - switches,
                     "seconds": time.time() - began,
                     **{name: record(self.socket)[name] - before[name] for name in COUNTERS}}})
        self.agree(self.socket, True)
        events.close()

    def reconnect(self):
        """Closes, and opens another connection once the library has put the first away."""
        self.agree(self.socket, True)
        self.socket.close()
        time.sleep(2)
        self.socket = self.open()
        self.sent = self.received = 0

    def idlers(self, count):
        """Connections that carry a burst, a few at a time, and then nothing."""
        before, connections = pinned_kibibytes(), []
        while len(connections) < int(count):
            batch = [self.open() for _ in range(min(8, int(count) - len(connections)))]
            for connection in batch:
                # Messages of this size prove a connection in a few rounds.
                while not self.agree(connection, record(connection)["offloaded"]):
                    self.exchange(connection, 40_000)
            self.exchange(batch[0], 300_000)
            connections += batch
        deadline = time.monotonic() + PATIENCE
        while (each := (pinned_kibibytes() - before) / int(count)) > 64:
            assert time.monotonic() < deadline, each
            time.sleep(0.5)
        say(kibibytes_each=each, offloaded=sum(record(one)["offloaded"] for one in connections))
        for connection in connections:
            self.agree(connection, True)

    def exchange(self, connection, size):
        for sends in (not self.listener, bool(self.listener)):
            if sends:
                connection.sendall(PATTERN[:size])
            else:
                assert connection.recv(size, socket.MSG_WAITALL) == bytes(PATTERN[:size])

    def crowd(self, count):
        """Connections that send from their first moment, and go on until they are offloaded."""
        self.agree(self.socket, True)
        before = resources()
        self.agree(self.socket, True)
        connections = [self.open() for _ in range(int(count))]
        self.until(connections=connections, patience=CROWD_PATIENCE_FOR_EACH * int(count))
        for number, connection in enumerate(connections):
            connection.sendall(PATTERN[number:number + 100])
        for number, connection in enumerate(connections):
            assert connection.recv(100, socket.MSG_WAITALL) == PATTERN[number:number + 100]
        records = [record(connection) for connection in connections]
        self.agree(self.socket, True)
        for connection in connections:
            connection.close()
        deadline = time.monotonic() + PATIENCE
        while (after := resources()) != before and time.monotonic() < deadline:
            time.sleep(0.2)
        self.agree(self.socket, True)
        say(by_rdma=sum(each["received"]["bcopy"] >= 100 for each in records),
            not_ready=sum(each["receiver_not_ready"] for each in records),
            before=before, after=after)


if __name__ == "__main__":
    this_end = End(*sys.argv[1:4])
    for step in sys.argv[4:]:
        name, *arguments = step.split(":")
        getattr(this_end, name)(*arguments)
