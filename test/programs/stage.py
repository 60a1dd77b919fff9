"""Runs real programs in a network namespace of their own, with or without the library."""
import contextlib
import json
import random
import shutil
import subprocess
import tempfile
from pathlib import Path

from support.build import built, plain_env, settings_env
from support.namespace import NetworkNamespace
from support.ports import is_listening
from support.processes import Processes, run, wait_until

MIB = 1 << 20
HERE = Path(__file__).parent


def installed(name, *folders):
    """The path of a program that may lie outside an ordinary user's PATH."""
    places = [*map(str, folders), "/usr/sbin", "/sbin", plain_env()["PATH"]]
    path = shutil.which(name, path=":".join(places))
    assert path, f"{name} is missing: ./dev test installs packages/test.txt"
    return path


def outside_tcp(counts):
    return counts["bcopy"] + counts["srcavail"] + counts["sinkavail"]


class Stage(Processes):
    """Nobody else uses its ports or its loopback device. Programs start in `folder`."""

    def __init__(self, library=True):
        super().__init__()
        self.library = library
        # Servers that give up root must still reach their files, the library among them.
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="libsdp-")))
        self.folder.chmod(0o755)
        self.preload = shutil.copy(built("libsdp.so"), self.folder)
        self.settings = {"config_file": self.write("libsdp.conf", "")}
        self.network = NetworkNamespace(super())

    def write(self, name, text):
        path = self.folder / name
        path.write_text(text)
        path.chmod(0o644)
        return path

    def random_file(self, name, size):
        path = self.write(name, "")
        block = random.Random(size).randbytes(MIB + 17)
        path.write_bytes((block * (size // MIB + 1))[:size])
        return path

    def command(self, words, library=None):
        env = settings_env(**self.settings)
        if self.library if library is None else library:
            env["LD_PRELOAD"] = self.preload
        return self.network.command(words, env)

    def start(self, *words, library=None, **options):
        return super().start(self.command(words, library), cwd=self.folder, **options)

    def converse(self, *words, **options):
        """Starts a program with pipes for its input and output."""
        return self.start(*words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True,
                          **options)

    def serve(self, port, *words, **options):
        server = self.start(*words, **options)

        def listening():
            assert server.poll() is None, f"{words} ended with {server.returncode}"
            return is_listening(port, self.network.pid)

        wait_until(listening, f"{words[0]} to listen on port {port}")
        return server

    def run(self, *words, library=None, **options):
        """Runs a program to its end, and returns what it printed."""
        return run(self.command(words, library), cwd=self.folder, **options).stdout

    def connections(self, port):
        """What `sdp stat` says of this namespace's connections with `port` at either end."""
        ours = Path(f"/proc/{self.network.pid}/ns/net").readlink()

        def is_ours(connection):
            with contextlib.suppress(OSError):
                return Path(f"/proc/{connection['pid']}/ns/net").readlink() == ours

        report = self.run(built("sdp"), "stat", "--json", "--interval=0.01", f"--port={port}",
                          library=False)
        return list(filter(is_ours, json.loads(report)["connections"]))

    def wait_for_offload(self, port, ends):
        wait_until(lambda: sum(end["offloaded"] for end in self.connections(port)) >= ends,
                   f"{ends} offloaded ends on port {port}", seconds=30)

    def assert_left_tcp(self, payload):
        """On TCP the loopback device would carry at least `payload` bytes."""
        carried = self.network.loopback_bytes()
        print(f"loopback carried {carried} bytes, {carried / payload:.2%} of {payload}")
        assert carried < payload / 5


def assert_leaves_tcp(workload):
    """Runs workload(stage) without the library and with it, and compares the traffic."""
    with Stage(library=False) as plain:
        workload(plain)
        usual = plain.network.loopback_bytes()
    with Stage() as stage:
        workload(stage)
        stage.assert_left_tcp(usual)
