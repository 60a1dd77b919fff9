"""Where the benchmark's programs are, and how they are started and stopped."""
import contextlib
import os
import pwd
import resource
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("SDP_BUILD") or ROOT / "build").resolve()
DEADLINE_SECONDS = 120

Command = Sequence[object]
Environment = dict[str, str]
# One measurement. "rate" is messages a second; "cpu_ns" is both ends' CPU time for one message.
Sample = dict[str, float]


class Failure(Exception):
    """A measurement could not be made."""


@dataclass(frozen=True)
class Rig:
    build: Path
    scratch: Path
    seconds: float  # of one short measurement
    idle_connections: int

    def environment(self, library: bool, **extra: str) -> Environment:
        """Default settings, whatever this user has configured."""
        env = {name: value for name, value in os.environ.items()
               if name != "LD_PRELOAD" and not name.startswith(("LIBSDP_", "PG"))}
        env.update(LIBSDP_CONFIG_FILE="/dev/null", LC_ALL="C", **extra)
        if library:
            env["LD_PRELOAD"] = str(self.scratch / "libsdp.so")
        return env


@contextlib.contextmanager
def set_up(build: Path, seconds: float, idle_connections: int) -> Iterator[Rig]:
    with tempfile.TemporaryDirectory(prefix="sdp-bench-") as folder:
        # A copy survives a rebuild, and can be read by a server that may not run as root.
        os.chmod(folder, 0o755)
        shutil.copy(build / "libsdp.so", folder)
        yield Rig(build, Path(folder), seconds, idle_connections)


def two_cpus() -> list[int]:
    return sorted(os.sched_getaffinity(0))[:2]


def unprivileged_user() -> pwd.struct_passwd | None:
    """Whom to run a program as that refuses to run as root."""
    return pwd.getpwnam("nobody") if os.geteuid() == 0 else None


def children_cpu_ns() -> float:
    """Of every process that has ended and been waited for."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return (usage.ru_utime + usage.ru_stime) * 1e9


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


class Program:
    """Runs in a process group of its own, which ends with the `with` block."""

    def __init__(self, command: Command, env: Environment,
                 user: pwd.struct_passwd | None = None) -> None:
        words = [str(word) for word in command]
        self.name = Path(words[0]).name
        path = shutil.which(words[0], path=env.get("PATH", os.defpath) + ":/usr/sbin")
        if path is None:
            raise Failure(f"{self.name} is not installed")
        self.out = tempfile.TemporaryFile("a+", errors="replace")
        self.err = tempfile.TemporaryFile("a+", errors="replace")
        self.process = subprocess.Popen(
            [path, *words[1:]], env=env, cwd="/", stdin=subprocess.DEVNULL, stdout=self.out,
            stderr=self.err, start_new_session=True, user=user.pw_uid if user else None,
            group=user.pw_gid if user else None, extra_groups=[] if user else None)

    def __enter__(self) -> "Program":
        return self

    def __exit__(self, *_: object) -> None:
        if self.process.poll() is None:
            self.process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(10)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self.out.close()
        self.err.close()

    def failure(self) -> Failure:
        self.out.seek(0)
        self.err.seek(0)
        lines = (self.err.read().strip() or self.out.read().strip()).splitlines()
        return Failure(f"{self.name} ended with {self.process.returncode}: {' '.join(lines[-2:])}")

    def output(self) -> str:
        """Waits for it to succeed."""
        try:
            if self.process.wait(DEADLINE_SECONDS) != 0:
                raise self.failure()
        except subprocess.TimeoutExpired:
            raise Failure(f"{self.name} ran for over {DEADLINE_SECONDS} seconds") from None
        self.out.seek(0)
        return self.out.read()

    def await_listener(self, port: int, beside: int | str = "self") -> None:
        """In that process's network. It does not connect, since some servers accept only once."""
        listening = f":{port:04X} 00000000:0000 0A"
        deadline = time.monotonic() + DEADLINE_SECONDS
        while self.process.poll() is None:
            with open(f"/proc/{beside}/net/tcp") as table:
                # Listeners come first, ahead of what may be a great many closed connections.
                for line in table:
                    if listening in line:
                        return
                    if line.split()[3] not in ("st", "0A"):
                        break
            if time.monotonic() > deadline:
                raise Failure(f"{self.name} did not start to listen")
            time.sleep(0.02)
        raise self.failure()


def run(command: Command, env: Environment, user: pwd.struct_passwd | None = None) -> str:
    with Program(command, env, user) as program:
        return program.output()
