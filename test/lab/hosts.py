"""Running programs under the library in the lab's guests."""
import itertools
import json
import shlex
import signal

from support.build import built

SECONDS = 150
UNPRIVILEGED = "setpriv --reuid=65534 --regid=65534 --clear-groups --inh-caps=-all"
ports = itertools.count(7000)


def library(**settings):
    settings = {"offload_after": 0, "config_file": "test/support/empty.conf", **settings}
    return {"LD_PRELOAD": str(built("libsdp.so")),
            **{f"LIBSDP_{name.upper()}": str(value) for name, value in settings.items()}}


def finish(job, seconds=SECONDS):
    assert job.wait(seconds) == 0, job.stdout[-3000:] + job.stderr[-3000:]
    return job.stdout


def shell(guest, script, env=None, seconds=SECONDS):
    return finish(guest.start(["sh", "-ec", script], env), seconds)


def facts(job, seconds=SECONDS):
    """All that an end has reported, once it has ended well."""
    lines = finish(job, seconds).splitlines()
    return {name: value for line in lines for name, value in json.loads(line).items()}


def await_output(job, text):
    assert job.wait_for_output(text, SECONDS), job.stdout + job.stderr


def resume(job):
    await_output(job, "paused")
    job.kill(signal.SIGUSR1)


def by_rdma(counts):
    return counts["bcopy"] + counts["srcavail"] + counts["sinkavail"]


class Hosts:
    """Two guests: servers run on one, and clients on the other."""

    def __init__(self, guests):
        self.server, self.client = self.guests = guests
        self.provider = self.server.env["LAB_PROVIDER"]
        self.address = self.server.env["LAB_ADDRESS"]

    def connect(self, server, client, server_env=None, client_env=None, address=None,
                server_prefix="", client_prefix="", port=None):
        """Starts end.py on both hosts with these steps, and returns the two jobs."""
        where = f"{address or self.address} {port or next(ports)}"

        def start(guest, prefix, role, steps, env):
            env = library() if env is None else env
            assignments = [f"{name}={value}" for name, value in env.items()]
            program = f"/usr/bin/python3 -S test/lab/end.py {role} {where} {steps}"
            return guest.start([*shlex.split(prefix), "env", *assignments, *program.split()])
        listening = start(self.server, server_prefix, "listen", server, server_env)
        await_output(listening, "listening")
        return listening, start(self.client, client_prefix, "connect", client, client_env)

    def converse(self, *arguments, seconds=SECONDS, **options):
        """As connect, but waits for both ends and returns what they reported."""
        jobs = self.connect(*arguments, **options)
        statuses = [job.wait(seconds) for job in jobs]
        assert statuses == [0, 0], "\n".join(job.stdout + job.stderr for job in jobs)
        return [facts(job) for job in jobs]

    def device_counter(self, name):
        """One of rxe's own counters, summed over both hosts."""
        path = f"/sys/class/infiniband/rxe0/ports/1/hw_counters/{name}"
        return sum(int(shell(guest, f"cat {path}")) for guest in self.guests)

    def end_jobs(self):
        for guest in self.guests:
            for job in guest.jobs:
                if job.status is None:
                    job.kill()
                    job.wait(SECONDS)
