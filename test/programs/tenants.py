"""Puppets in containers, with a directory to meet in."""
import tempfile
from pathlib import Path

from programs.stage import HERE
from support.build import library_env, settings_env
from support.containers import Host
from support.processes import wait_until
from tools.ends import End

PORT = 5000


class Tenant(End):
    """Its connection is `s`, and it knows all of tenant.py."""

    def __init__(self, processes, container, settings, user=None, **isolation):
        env = settings_env() if settings is None else library_env(**settings)
        super().__init__(processes, None, container.launcher(env, **isolation))
        # The launcher ignores anything gentler.
        processes.callback(self.process.kill)
        self.container = container
        self.begin(f"sys.path.append({str(HERE)!r}); from tenant import *;"
                   "import introspection; introspection.reasons(); allow_many_descriptors();"
                   + (f"os.setgid({user}); os.setuid({user})" if user else ""))
        self._ready = False

    def do(self, source):
        self.await_start()
        return super().do(source)

    def await_start(self):
        if not self._ready:
            self._ready = True
            self.result()

    def state(self):
        return self.do("record(s)")

    def kill(self):
        """Returns once all its processes have gone, and with them their end of the pipe."""
        self.process.kill()
        assert self.process.stdout.read() == ""


class Site(Host):
    def __init__(self, processes):
        super().__init__(processes)
        self.processes = processes
        self.folder = Path(processes.enter_context(tempfile.TemporaryDirectory(prefix="libsdp-")))
        self.folder.chmod(0o755)
        self.meeting_dir = self.directory("meeting")

    def directory(self, name):
        path = self.folder / name
        path.mkdir()
        path.chmod(0o777)
        return path

    def tenant(self, container=None, library=True, settings=(), **options):
        settings = {"meeting_dir": self.meeting_dir, **dict(settings)} if library else None
        return Tenant(self.processes, container or self.container(), settings, **options)

    def entries(self):
        return sorted(self.meeting_dir.glob("libsdp-*"))


class Link:
    """A connection between two tenants."""

    def __init__(self, server, client, host=None, port=PORT):
        self.server, self.client = server, client
        server.do(f"listener = listener or listen_at({PORT})")
        client.do(f"s = dial({host or server.container.address!r}, {port})")
        server.do("s = patient(listener.accept()[0])")

    def talk(self, rounds=100, size=100):
        self.server.begin(f"exchange([s], False, {rounds}, {size})")
        self.client.do(f"exchange([s], True, {rounds}, {size})")
        self.server.result()
        return self

    def states(self):
        return [self.server.state(), self.client.state()]

    def offload(self):
        def done():
            states = self.talk().states()
            assert not any(end["reason"] in ("rewritten", "unproven") for end in states), states
            return all(end["sending"] and end["receiving"] for end in states)

        wait_until(done, "the offload", seconds=20)
        return self

    def assert_carried_by_sdp(self, size=4000):
        before = self.states()
        for earlier, later in zip(before, self.talk(100, size).states()):
            assert later["received_by_sdp"] - earlier["received_by_sdp"] == 100 * size
            assert later["received_by_tcp"] == earlier["received_by_tcp"]

    def reasons_on_tcp(self):
        """The server's and the client's, after ample time to offload."""
        states = self.talk(500).states()
        assert not any(end and end["was_offloaded"] for end in states)
        return [end and end["reason"] for end in states]
