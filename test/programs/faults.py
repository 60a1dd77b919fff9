"""faults.py FIRST_SEED RUNS: kills or stops one end of a stream, and checks what the other saw.

A seed fixes the shape of the traffic and the call near which the fault strikes. Exits with an
error at the first run that goes wrong; else prints how the runs ended.
"""
import collections
import ctypes
import json
import mmap
import os
import random
import select
import signal
import socket
import sys
import threading
import time
import traceback

from introspection import offload_state, segments, without_delay

MIB = 1 << 20
PERIOD = 2 * MIB + 17
# Byte n of a stream is PATTERN[n % PERIOD]. It is doubled so that no slice has to wrap.
PATTERN = memoryview(random.Random(0).randbytes(PERIOD) * 2)
HANG_SECONDS = 60


class Tally(ctypes.Structure):
    """One end's account, in memory that outlives it."""
    _fields_ = [(name, ctypes.c_int64) for name in
                ("offered", "accepted", "received", "reset", "offloaded", "wind_up")]


class Plan:
    def __init__(self, seed):
        choose = random.Random(seed)
        self.seed = seed
        self.senders = choose.choice([{0}, {1}, {0, 1}])
        self.polling = [choose.random() < 0.3 for _ in range(2)]
        self.largest = choose.choice([100, 70_000, MIB, MIB])
        self.victim, self.leader = choose.randrange(2), choose.randrange(2)
        self.signals = choose.choice([["SIGKILL"], ["SIGSTOP", "SIGKILL"], ["SIGSTOP", "SIGCONT"]])
        # The offload takes place within the first few calls.
        self.call = choose.choice([choose.randint(1, 8), choose.randint(9, 40),
                                   choose.randint(9, 40)])
        self.hands_back = choose.random() < 0.35
        self.pauses = [choose.choice([0, choose.random() / 2000]), choose.random() / 30]


class End:
    def __init__(self, plan, side, connection, tally, cue):
        self.plan, self.side, self.connection, self.tally, self.cue = (
            plan, side, without_delay(connection), tally, cue)
        self.sizes = random.Random(plan.seed * 2 + side)
        self.buffer = memoryview(bytearray(plan.largest))
        self.calls = 0
        self.count_lock = threading.Lock()

    def begin_call(self):
        """Returns the call's size. The leader also cues the fault, and may hand back."""
        self.tally.offloaded |= offload_state(self.connection)[2]
        with self.count_lock:
            self.calls += 1
            due = self.calls == self.plan.call and self.side == self.plan.leader
        if due:
            os.write(self.cue, b"!")
            if self.plan.hands_back:
                near, far = socket.socketpair()
                with near, far:
                    socket.send_fds(near, [b"!"], [self.connection.fileno()])
        return self.sizes.randint(1, self.plan.largest)

    def send(self):
        tally = self.tally
        if tally.wind_up:
            self.connection.shutdown(socket.SHUT_WR)
            return False
        size, start = self.begin_call(), tally.accepted % PERIOD
        tally.offered = max(tally.offered, tally.accepted + size)
        tally.accepted += self.connection.send(PATTERN[start:start + size])
        return True

    def receive(self):
        count = self.connection.recv_into(self.buffer, self.begin_call())
        start = self.tally.received % PERIOD
        assert bytes(self.buffer[:count]) == bytes(PATTERN[start:start + count]), "wrong bytes"
        self.tally.received += count
        return count > 0

    def goes_on(self, step):
        try:
            return step()
        except BlockingIOError:
            return True
        except ConnectionError:
            self.tally.reset = True
            return False

    def repeat(self, step):
        while self.goes_on(step):
            pass

    def run(self):
        steps = {event: step for event, step, sender in
                 [(select.POLLOUT, self.send, self.side),
                  (select.POLLIN, self.receive, 1 - self.side)] if sender in self.plan.senders}
        if self.plan.polling[self.side]:
            self.connection.setblocking(False)
            poller = select.poll()
            while steps:
                poller.register(self.connection, sum(steps))
                [(_, ready)] = poller.poll()
                steps = {event: step for event, step in steps.items()
                         if not ready & (event | select.POLLERR | select.POLLHUP)
                         or self.goes_on(step)}
        else:
            threads = [threading.Thread(target=self.repeat, args=[step]) for step in steps.values()]
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
        self.connection.close()
        while segments():
            time.sleep(0.005)


def fail_at_once(*_):
    traceback.print_exc()
    os._exit(1)


def fork_end(plan, side, listener, tally, cue):
    if pid := os.fork():
        return pid
    threading.excepthook = fail_at_once
    signal.alarm(HANG_SECONDS)
    try:
        # Left open in the client, it would keep a connection whose server died before accepting.
        with listener:
            connection = (socket.create_connection(listener.getsockname()) if side
                          else listener.accept()[0])
        End(plan, side, connection, tally, cue).run()
    except BaseException:
        fail_at_once()
    os._exit(0)


def strike(plan, tallies):
    """Returns both ends' exit codes."""
    cue, cue_writer = os.pipe()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        pids = [fork_end(plan, side, listener, tallies[side], cue_writer) for side in (0, 1)]
    os.close(cue_writer)
    os.read(cue, 1)
    for pause, name in zip(plan.pauses, plan.signals):
        time.sleep(pause)
        os.kill(pids[plan.victim], signal.Signals[name])
    if "SIGCONT" in plan.signals:
        tallies[0].wind_up = tallies[1].wind_up = True
    codes = [os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in pids]
    os.close(cue)
    return codes


def judge(plan, tallies, codes):
    victim, survivor = tallies[plan.victim], tallies[1 - plan.victim]
    assert codes[1 - plan.victim] == 0
    if "SIGCONT" in plan.signals:
        assert codes[plan.victim] == 0 and not victim.reset and not survivor.reset
        assert (victim.received, survivor.received) == (survivor.accepted, victim.accepted)
        return "resumed"
    assert codes[plan.victim] == -signal.SIGKILL
    assert survivor.received <= victim.offered
    # TCP too drops bytes in a reset, which traffic towards the dead end brings about.
    may_drop = survivor.reset and (plan.hands_back or len(plan.senders) == 2)
    assert may_drop or survivor.received >= victim.accepted, "missing bytes"
    return "reset" if survivor.reset else "end_of_file"


def main(first_seed, runs):
    outcomes = collections.Counter()
    for seed in range(first_seed, first_seed + runs):
        plan = Plan(seed)
        tallies = (Tally * 2).from_buffer(mmap.mmap(-1, mmap.PAGESIZE))
        codes = strike(plan, tallies)
        try:
            outcomes[judge(plan, tallies, codes)] += 1
        except AssertionError:
            accounts = [{name: getattr(tally, name) for name, _ in Tally._fields_}
                        for tally in tallies]
            print(vars(plan), f"exit codes {codes}", *accounts, sep="\n", file=sys.stderr)
            raise
        outcomes["offloaded"] += any(tally.offloaded for tally in tallies)
    print(json.dumps(outcomes))


main(*map(int, sys.argv[1:]))
