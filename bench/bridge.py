"""Measurements between two containers on a bridge, which meet in a directory in memory."""
import contextlib
import json
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from outside import find
from probes import Probe
from rig import DEADLINE_SECONDS, Command, Failure, Program, Rig, Sample, run, two_cpus

SERVER, CLIENT, PORT = "10.1.0.2", "10.1.0.3", 5000


def possible() -> bool:
    return os.geteuid() == 0


@contextlib.contextmanager
def network(rig: Rig) -> Iterator[int]:
    """Yields the process that holds a new namespace."""
    own = Path("/proc/self/ns/net").readlink()
    with Program(["unshare", "--net", "sleep", "infinity"], rig.environment(False)) as holder:
        deadline = time.monotonic() + DEADLINE_SECONDS
        while Path(f"/proc/{holder.process.pid}/ns/net").readlink() == own:
            if holder.process.poll() is not None or time.monotonic() > deadline:
                raise Failure("cannot make a network namespace")
            time.sleep(0.001)
        yield holder.process.pid


@dataclass(frozen=True)
class Container:
    rig: Rig
    holder: int
    meeting_dir: str

    def start(self, library: bool, command: Command) -> Program:
        """In PID, mount and IPC namespaces of its own."""
        preload = [f"LD_PRELOAD={self.rig.scratch / 'libsdp.so'}"] * library
        return Program(["nsenter", f"--target={self.holder}", "--net", "unshare", "--pid", "--ipc",
                        "--fork", "--kill-child", "--mount-proc", "env", *preload, *command],
                       self.rig.environment(False, LIBSDP_MEETING_DIR=self.meeting_dir))

    @contextlib.contextmanager
    def serving(self, library: bool, command: Command) -> Iterator[None]:
        with self.start(library, command) as server:
            try:
                server.await_listener(PORT, self.holder)
                yield
            finally:
                # unshare ignores anything gentler.
                server.process.kill()

    def run(self, library: bool, command: Command) -> str:
        with self.start(library, command) as program:
            return program.output()


def across(name: str, measure: Callable[[Container, Container], Sample],
           mounted: bool = True) -> Probe:
    """`measure` gets the server's container and the client's. Unless `mounted`, the directory that
    they are told to meet in is missing."""
    def administer(rig: Rig, holder: int, script: str) -> None:
        run(["nsenter", f"--target={holder}", "--net", "sh", "-ec",
             f"PATH=$PATH:/usr/sbin; {script}"], rig.environment(False))

    def on_new_bridge(rig: Rig) -> Sample:
        with (network(rig) as host, network(rig) as server, network(rig) as client,
              tempfile.TemporaryDirectory(dir="/dev/shm") as folder):
            administer(rig, host, "ip link add name bridge0 up type bridge")
            for holder, address in ((server, SERVER), (client, CLIENT)):
                administer(rig, host, f"ip link add name to{holder} master bridge0 up "
                                      f"type veth peer name eth0 netns {holder}")
                administer(rig, holder, f"ip address add {address}/24 dev eth0; "
                                        "ip link set eth0 up; ip link set lo up")
            told = folder if mounted else f"{folder}/missing"
            return measure(Container(rig, server, told), Container(rig, client, told))

    return Probe(f"{name}, across a bridge{'' if mounted else ', directory missing'}",
                 on_new_bridge)


def redis(library: bool, clients: int) -> Probe:
    def measure(server: Container, client: Container) -> Sample:
        rig = client.rig
        requests = int(rig.seconds * (100_000 if clients == 1 else 300_000) * (5 if library else 1))
        where = ["-h", SERVER, "-p", PORT]
        with server.serving(library, ["redis-server", "--bind", SERVER, "--port", PORT, "--save",
                                      "", "--protected-mode", "no", "--dir", rig.scratch]):
            client.run(False, ["redis-cli", *where, "set", "key:__rand_int__", "xxx"])
            output = client.run(library, ["redis-benchmark", *where, "-t", "get", "-c", clients,
                                          "-n", requests, "--csv"])
        return {"rate": find(r'"GET","([\d.]+)"', output)}

    return across(f"redis-benchmark -c {clients} on {'SDP' if library else 'TCP'}", measure)


def round_trips(size: int, servers: bool, clients: bool) -> Probe:
    """The two say which ends have the library. Each end is pinned to a core."""
    def measure(server: Container, client: Container) -> Sample:
        rig, cpus = client.rig, two_cpus()
        sdpperf = rig.build / "sdpperf"
        with server.serving(False, [sdpperf, "server", "--bind", SERVER, "-p", PORT]):
            result = json.loads(client.run(False, [
                sdpperf, "--json", "-H", SERVER, "-p", PORT, "-t", "TCP_RR", "-r", size,
                "--mode", "auto" if clients else "tcp",
                "--server-mode", "auto" if servers else "tcp", "-T", f"{cpus[0]},{cpus[-1]}",
                "--length", rig.seconds, "--warmup", max(0.05, rig.seconds / 6)]))
        return {"rate": result["messages_per_second"],
                "share_tcp": result["carried"]["tcp"] / result["bytes"]}

    return across(f"sdpperf -r {size}, library at server {servers} and client {clients}", measure)


def lifetimes(length: int, servers: bool, clients: bool, mounted: bool = True) -> Probe:
    def measure(server: Container, client: Container) -> Sample:
        rig, cpus = client.rig, two_cpus()
        program = [rig.build / "bench_one_end", SERVER, PORT]
        with server.serving(servers, ["taskset", "-c", cpus[-1], *program]):
            return dict(json.loads(client.run(clients, ["taskset", "-c", cpus[0], *program, length,
                                                        rig.seconds])))

    return across(f"bench_one_end {length}, library at server {servers} and client {clients}",
                  measure, mounted)
