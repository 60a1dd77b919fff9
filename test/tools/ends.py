"""Drives the sdp command, and preloaded processes for it to look at."""
import json
import subprocess
import sys
from pathlib import Path

from support.build import built, library_env, settings_env
from support.processes import run, wait_until

PUPPET = Path(__file__).with_name("puppet.py")
HOSTILE_NAME = 'a"b\\c\nd\x1b[2J\u009b\u202e{}%s'


def refusing(call):
    """What to put before a command, to run it under a filter that refuses a system call."""
    return [sys.executable, PUPPET, "--refusing", call]


def sdp(*words, env=None, **options):
    return run([built("sdp"), *words], env or settings_env(), **options)


def sdp_json(*words, **options):
    return json.loads(sdp(*words, "--json", **options).stdout)


def assert_plain_text(text):
    assert all(character == "\n" or character.isprintable() for character in text), repr(text)


class End:
    """A puppet.py process. With settings=None it runs without the library."""

    def __init__(self, processes, settings=(), launcher=(), name=None, **options):
        env = settings_env() if settings is None else library_env(**dict(settings))
        command = [*launcher, sys.executable, "-S", PUPPET]
        if name:
            command[0], options["executable"] = name, sys.executable
        self.process = processes.start(command, env, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                                       text=True, **options)
        self.pid = self.process.pid
        self.port = None

    def begin(self, source):
        print(json.dumps(source), file=self.process.stdin, flush=True)

    def result(self):
        line = self.process.stdout.readline()
        assert line, f"the puppet ended with {self.process.wait()}"
        return json.loads(line)

    def do(self, source):
        self.begin(source)
        return self.result()

    def connection(self):
        [connection] = sdp_json("stat", "--interval=0.01", "--pid", self.pid)["connections"]
        return connection


class Pair:
    def __init__(self, server, client, listen_on="127.0.0.1", connect_to="127.0.0.1", family=None):
        self.server, self.client = server, client
        server.port = server.do(f"listen({listen_on!r})")
        client.port = client.do(f"connect({server.port}, {connect_to!r}, {family})")
        server.do("accept()")

    def talk(self, times=100, size=1):
        self.server.begin(f"answer({times}, {size})")
        self.client.do(f"ask({times}, {size})")
        self.server.result()

    def talk_until(self, condition, what, size=1):
        wait_until(lambda: self.talk(size=size) or condition(), what, seconds=30)

    def offload(self):
        def done():
            return all(end["sending"] and end["receiving"]
                       for end in (self.client.connection(), self.server.connection()))

        self.talk_until(done, "the offload")
        return self
