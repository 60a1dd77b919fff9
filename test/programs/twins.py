"""Connections that look alike and carry the same bytes, until each says who it is.

usage: twins.py try|outlast|crowd KIND HOST COUNT SEED
       twins.py relay HOST

KIND names the rules that test_proof.py has loaded. `outlast` is as `try`, but waits for a verdict
however long the witness takes. The report is one line of JSON.
"""
import collections
import functools
import itertools
import json
import multiprocessing
import random
import resource
import select
import socket
import struct
import sys
import threading
import time

from introspection import record, without_delay

FRONT, BACK, RELAY = 7001, 7002, 7003
# Below the ports that the kernel hands out, and so many that conntrack rarely sees one again.
SOURCES = range(10000, 14000)
# A masqueraded client starts from these, on the loopback device of the test's namespace.
OTHER_HOST = {"192.0.2.1": "192.0.2.2", "2001:db8::1": "2001:db8::2"}
CROWD = 500
BATCH = 32
PATIENCE = 10
# The relay changes every byte, so ends that are joined around it show.
RELAYED = bytes(range(255, -1, -1))


def new_socket(host):
    made = without_delay(socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET))
    made.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    # Python's own time-outs would put a poll before each call.
    for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
        made.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", PATIENCE, 0))
    # A reset leaves no TIME_WAIT to hold the port.
    made.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    return made


def listen(host, port):
    listener = new_socket(host)
    listener.bind((host, port))
    listener.listen(4 * CROWD)
    return listener


def routes(kind, host, port):
    """Where each twin connects from, and to which port."""
    return {
        "direct": [((host, port), BACK), ((host, port + 1), BACK)],
        "direct_between_addresses": [((OTHER_HOST.get(host), port + i), BACK) for i in (0, 1)],
        "dnat": [((host, port), FRONT), ((host, port), BACK)],
        "redirect": [((host, port), FRONT), ((host, port), BACK)],
        "snat": [((host, port), BACK), ((host, port + 1), BACK)],
        "dnat_and_snat": [((host, port), FRONT), ((host, port + 1), FRONT)],
        "masquerade": [((OTHER_HOST.get(host), port), BACK), ((host, port), BACK)],
        "relay": [((host, port), BACK)],
    }[kind]


End = collections.namedtuple("End", "socket number is_client")


def connect(listener, host, ways):
    """Returns the ends, and how many clients have the four-tuple of a socket that is not theirs."""
    clients = [new_socket(host) for _ in ways]
    for client, (source, _) in zip(clients, ways):
        client.bind(source)
    # TCP's clock ticks each millisecond, and twins should send their SYNs within one tick.
    while time.monotonic_ns() % 1_000_000 > 100_000:
        pass
    for client, (_, port) in zip(clients, ways):
        client.connect((host, port))
    servers = [listener.accept()[0] for _ in ways]
    # Where all are diverted, the ends are named by the port that was dialled.
    named = FRONT if all(port == FRONT for _, port in ways) else BACK
    seen = {(server.getpeername(), named): number for number, server in enumerate(servers)}
    lookalikes = [seen.get((client.getsockname(), client.getpeername()[1])) for client in clients]
    # A lone client is a relay's, so no server is its own.
    clashes = sum(found is not None and (found != number or len(ways) == 1)
                  for number, found in enumerate(lookalikes))
    return [End(each, number, side is clients) for side in (clients, servers)
            for number, each in enumerate(side)], clashes


class Player:
    """Makes the calls of some ends. Players with a `partner` begin each round together."""

    def __init__(self, ends, turns, sizes, relayed, seed):
        self.ends, self.turns, self.sizes, self.relayed = ends, turns, sizes, relayed
        self.messages = random.Random(seed)
        self.order = random.Random(seed + 1)
        self.partner = None

    def play(self, rounds, alike):
        """Returns the ends' records, or what went wrong."""
        try:
            for _ in range(rounds):
                self.round(alike)
        except (OSError, EOFError, AssertionError) as error:
            return repr(error)
        return [record(end.socket) for end in self.ends]

    def round(self, alike):
        if self.partner:
            hear, tell = self.partner
            tell.send_bytes(b"")
            assert hear.poll(PATIENCE), "the twin has stopped"
            hear.recv_bytes()
        for clients_send in self.turns:
            common = self.messages.randbytes(self.messages.choice(self.sizes))
            ends = self.order.sample(self.ends, len(self.ends))

            def message(end):
                return common if alike else b"%4d" % end.number + common
            for end in ends:
                if end.is_client == clients_send:
                    end.socket.sendall(message(end))
            for end in ends:
                if end.is_client != clients_send:
                    due = message(end).translate(RELAYED if self.relayed else None)
                    got = end.socket.recv(len(due), socket.MSG_WAITALL)
                    assert got == due, f"{end} got {got[:12]}, not {due[:12]}"

    def obey(self, orders, reports, strangers):
        for end in strangers:
            end.socket.close()
        while order := orders.recv():
            reports.send(self.play(*order))


class Crew:
    """Deals the ends out to this thread, to others, or to processes."""

    def __init__(self, ends, arrangement, **script):
        self.ends = ends
        self.workers = []
        if arrangement == "one thread":
            self.alone = Player(ends, **script)
            return
        if arrangement == "two processes":
            groups = [[end for end in ends if end.is_client == side] for side in (True, False)]
        else:
            groups = [[end] for end in ends]
        players = [Player(group, **script) for group in groups]
        leaders = [each for each in players if each.ends[0].is_client == script["turns"][0]]
        if len(leaders) == 2:
            there, back = multiprocessing.Pipe(False), multiprocessing.Pipe(False)
            leaders[0].partner, leaders[1].partner = (back[0], there[1]), (there[0], back[1])
        forks = arrangement != "threads"
        start = multiprocessing.get_context("fork").Process if forks else threading.Thread
        for player in players:
            orders, reports = multiprocessing.Pipe(False), multiprocessing.Pipe(False)
            strangers = [end for end in ends if forks and end not in player.ends]
            worker = start(target=player.obey, args=(orders[0], reports[1], strangers), daemon=True)
            worker.start()
            self.workers.append((worker, orders[1], reports[0]))
        if forks:
            self.close_ends()

    def play(self, rounds, alike):
        for _, orders, _ in self.workers:
            orders.send((rounds, alike))
        results = ([reports.recv() for _, _, reports in self.workers]
                   or [self.alone.play(rounds, alike)])
        errors = [result for result in results if isinstance(result, str)]
        assert not errors, errors
        return [each for result in results for each in result if each]

    def close_ends(self):
        for end in self.ends:
            end.socket.close()

    def dismiss(self):
        for _, orders, _ in self.workers:
            orders.send(None)
        for worker, _, _ in self.workers:
            worker.join()
        self.close_ends()


def offloaded(records):
    return {bool(each["sent_by_sdp"] or each["received_by_sdp"]) for each in records} == {True}


def play_alike(crew, genuine, patient):
    """Goes on until the library has made up its mind, or has had ample time to.

    Returns the records as they then are. An attempt that came to no end is made again later.
    """
    give_up = time.monotonic() + (PATIENCE if genuine or patient else 0.1)
    for batch in itertools.count(1):
        records = crew.play(BATCH, True)
        reasons = {each["reason"] for each in records}
        if genuine:
            decided = offloaded(records) or reasons & {"rewritten", "unproven"}
        else:
            decided = batch >= 3 and "meeting" not in reasons
        if decided or (batch >= 8 and time.monotonic() > give_up):
            return records
        time.sleep(0.001 * (3 < batch < 50))


def count(tally, records):
    tally["ends_offloaded"] += sum(each["was_offloaded"] for each in records)
    tally.update(each["reason"] for each in records)


def try_twins(kind, host, tries, seed, patient=False):
    listener = listen(host, BACK)
    tally = collections.Counter()
    for number in range(tries):
        dice = random.Random(seed + number)
        # Forking is slow, so processes get fewer turns.
        [arrangement] = dice.choices(["one thread", "threads", "two processes", "processes"],
                                     [5, 3, 1, 1])
        script = {"turns": dice.choice([(True, False), (False, True), (True,), (False,)]),
                  "sizes": dice.choice([[1], [100], range(1, 1000)]),
                  "relayed": kind == "relay", "seed": dice.getrandbits(32)}
        ways = routes(kind, host, SOURCES[2 * number % len(SOURCES)])
        ends, clashes = connect(listener, host, ways)
        crew = Crew(ends, arrangement, **script)
        try:
            decided = play_alike(crew, kind.startswith("direct"), patient)
            records = [{**last, "reason": first["reason"]}
                       for first, last in zip(decided, crew.play(4, False))]
        except AssertionError as error:
            sys.exit(f"seed {seed + number}, {arrangement}, {script}: {error}")
        crew.dismiss()
        count(tally, records)
        tally["clashes"] += clashes > 0
        tally["tries_offloaded"] += offloaded(records)
        if records and offloaded(records) != kind.startswith("direct"):
            print(f"seed {seed + number}, {arrangement}, {script}: {records}", file=sys.stderr)
    return tally


def try_crowds(kind, host, times, seed):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 32 * CROWD), most))
    listener = listen(host, BACK)
    tally = collections.Counter()
    for number in range(times):
        ports = [SOURCES[(number * CROWD + i) % len(SOURCES)] for i in range(CROWD)]
        ends, clashes = connect(listener, host,
                                [way for port in ports for way in routes(kind, host, port)])
        crew = Crew(ends, "two processes", turns=(True, False), sizes=[20], relayed=False,
                    seed=seed + number)
        count(tally, crew.play(3 * BATCH, False))
        crew.dismiss()
        tally["clashes"] += clashes
    return tally


def relay(host):
    """Forwards each piece as it comes. The rules give its onward connection the client's port."""
    listener = listen(host, RELAY)
    partners = {}
    while True:
        for ready in select.select([listener, *partners], [], [])[0]:
            if ready is listener:
                near, (_, port, *_) = listener.accept()
                far = new_socket(host)
                far.bind((host, port ^ 1))
                far.connect((host, BACK))
                partners.update({near: far, far: near})
            elif ready in partners:
                try:
                    if piece := ready.recv(65536):
                        partners[ready].sendall(piece.translate(RELAYED))
                        continue
                except ConnectionError:
                    pass
                for each in (partners.pop(partners[ready]), partners.pop(ready)):
                    each.close()


if __name__ == "__main__":
    if sys.argv[1] == "relay":
        relay(sys.argv[2])
    command = {"try": try_twins, "outlast": functools.partial(try_twins, patient=True),
               "crowd": try_crowds}[sys.argv[1]]
    print(json.dumps(command(*sys.argv[2:4], *map(int, sys.argv[4:]))))
