"""Boots QEMU guests that have a software RDMA device, and runs commands in them."""

import contextlib
import ctypes
import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from kernel import LabError, cached_kernel, program

PROVIDERS = ("rxe", "siw")
LAB = Path(__file__).resolve().parent
BOOT_SECONDS = 240
PR_SET_PDEATHSIG = 1

# Takes the stream's number (1 or 2) and what was written to it.
Listener = Callable[[int, bytes], None]


class Job:
    """A command in a guest. `status` is as a shell gives it, and None until the command ends."""

    def __init__(self, guest: "Guest", number: int, listener: Listener | None) -> None:
        self.guest = guest
        self.number = number
        self.listener = listener
        self.streams = {1: b"", 2: b""}
        self.status: int | None = None

    @property
    def stdout(self) -> str:
        return self.streams[1].decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self.streams[2].decode(errors="replace")

    def wait(self, seconds: float) -> int:
        self.guest.wait_until(lambda: self.status is not None, seconds)
        assert self.status is not None
        return self.status

    def wait_for_output(self, text: str, seconds: float) -> bool:
        """Returns False if the command ended without printing `text`."""
        def seen() -> bool:
            return text in self.stdout or text in self.stderr
        self.guest.wait_until(lambda: seen() or self.status is not None, seconds)
        return seen()

    def kill(self, number: int = signal.SIGKILL) -> None:
        """Signals the command's whole process group."""
        self.guest.request(job=self.number, signal=int(number))


class Guest:
    """One virtual host. `env` is the environment of its commands."""

    def __init__(self, folder: Path, index: int, count: int, provider: str) -> None:
        self.name = f"guest{index}"
        self.shared = folder / "shared"
        self.console = folder / f"{self.name}.console"
        self.env = environment(index, count, provider)
        self.jobs: list[Job] = []
        self.changed = threading.Condition()
        self.ready = False
        self.ended = False
        self.port, far_end = socket.socketpair()
        with far_end, open(self.console, "wb") as console:
            self.qemu = subprocess.Popen(
                qemu_command(folder, index, count, far_end.fileno()), cwd=folder,
                stdin=subprocess.DEVNULL, stdout=console, stderr=console,
                pass_fds=[far_end.fileno()], preexec_fn=die_with_parent)

    def start(self, argv: Sequence[str], env: Mapping[str, str] | None = None,
              listener: Listener | None = None) -> Job:
        """Runs a command in the checkout's folder. A listener, if any, takes the output."""
        job = Job(self, len(self.jobs), listener)
        self.jobs.append(job)
        self.request(job=job.number, argv=list(argv), env={**self.env, **(env or {})},
                     cwd=str(LAB.parent))
        return job

    def request(self, **message: object) -> None:
        try:
            self.port.sendall(json.dumps(message).encode() + b"\n")
        except OSError as error:
            raise self.failure("has stopped") from error

    def wait_until(self, condition: Callable[[], bool], seconds: float) -> None:
        with self.changed:
            if not self.changed.wait_for(lambda: condition() or self.ended, seconds):
                raise TimeoutError(f"{self.name}: nothing after {seconds:.0f} s")
            if not condition():
                raise self.failure("has stopped")

    def failure(self, what: str) -> LabError:
        console = self.console.read_text(errors="replace")[-4000:]
        return LabError(f"{self.name} {what}. The end of its console:\n{console}")

    def listen(self) -> None:
        with contextlib.suppress(OSError, ValueError), self.port.makefile("rb") as lines:
            for message in map(json.loads, lines):
                with self.changed:
                    if "ready" in message:
                        self.ready = True
                    elif "status" in message:
                        self.jobs[message["job"]].status = message["status"]
                    elif listener := self.jobs[message["job"]].listener:
                        listener(message["stream"], message["data"].encode("latin-1"))
                    else:
                        streams = self.jobs[message["job"]].streams
                        streams[message["stream"]] += message["data"].encode("latin-1")
                    self.changed.notify_all()
        with self.changed:
            self.ended = True
            self.changed.notify_all()

    def stop(self) -> None:
        self.qemu.kill()
        self.qemu.wait()
        self.port.close()


def die_with_parent() -> None:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


def environment(index: int, count: int, provider: str) -> dict[str, str]:
    peer = count + 1 - index
    return {
        "PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
        "HOME": "/run/lab/home",
        "LANG": "C.UTF-8",
        "LAB_NAME": f"guest{index}",
        "LAB_PROVIDER": provider,
        "LAB_DEVICE": f"{provider}0",
        "LAB_NETDEV": "eth0",
        "LAB_ADDRESS": f"192.0.2.{index}",
        "LAB_ADDRESS6": f"2001:db8::{index}",
        "LAB_PEER": f"192.0.2.{peer}",
        "LAB_PEER6": f"2001:db8::{peer}",
        "LAB_SHARED": "/run/lab/shared",
    }


def qemu_command(folder: Path, index: int, count: int, port: int) -> list[str]:
    """Paths are relative to `folder`, since a socket's path must be short."""
    export = "security_model=none,multidevs=remap"
    # Later processor models make the kernel copy with `rep movsb`, which QEMU does byte by byte.
    options = f"""
        -accel tcg,thread=multi -cpu Nehalem -smp 2 -m 2G
        -nodefaults -no-user-config -display none -no-reboot -serial stdio
        -kernel kernel -initrd initramfs
        -device virtio-serial-pci -chardev socket,id=agent,fd={port}
        -device virtserialport,chardev=agent,nr=1
        -virtfs local,path=/,mount_tag=host,readonly=on,{export}
        -virtfs local,path=shared,mount_tag=shared,{export}"""
    if count == 1:
        options += " -nic none"
    else:
        options += f"""
            -netdev dgram,id=wire,local.type=unix,local.path=wire{index},remote.type=unix,\
remote.path=wire{count + 1 - index}
            -device virtio-net-pci,netdev=wire,romfile=,mac=52:54:00:00:00:0{index}"""
    parameters = "console=ttyS0 quiet panic=-1 mitigations=off no_timer_check cryptomgr.notests"
    return [program("qemu-system-x86_64"), *options.split(), "-append", parameters]


def write_initramfs(modules: Path, into: Path) -> None:
    with tempfile.TemporaryDirectory() as name, open(into, "wb") as archive:
        root = Path(name)
        shutil.copytree(modules, root / "modules")
        (root / "bin").mkdir()
        shutil.copy(program("busybox"), root / "bin")
        shutil.copy(LAB / "init", root)
        shutil.copy(LAB / "agent.py", root)
        names = "\n".join(sorted(str(path.relative_to(root)) for path in root.rglob("*")))
        subprocess.run([program("busybox"), "cpio", "-o", "-H", "newc"], input=names.encode(),
                       cwd=root, stdout=archive, stderr=subprocess.DEVNULL, check=True)


def set_up(guests: Sequence[Guest]) -> None:
    key = secrets.token_hex(32)
    for guest in guests:
        threading.Thread(target=guest.listen, daemon=True).start()
    for guest in guests:
        try:
            guest.wait_until(lambda: guest.ready, BOOT_SECONDS)
            setup = guest.start([str(LAB / "setup")], {"LAB_KEY": key})
            if setup.wait(BOOT_SECONDS) != 0:
                raise guest.failure(f"could not be set up: {setup.stderr.strip()}")
        except TimeoutError as error:
            raise guest.failure(f"did not start within {BOOT_SECONDS} s") from error


@contextlib.contextmanager
def boot(provider: str, count: int) -> Iterator[list[Guest]]:
    """Yields one guest, or two that are wired to each other. They have no other network."""
    cache = cached_kernel()
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="sdp-lab-")))
        (folder / "shared").mkdir()
        (folder / "kernel").symlink_to(os.path.abspath(cache / "kernel"))
        write_initramfs(cache / "modules", folder / "initramfs")
        guests = []
        for index in range(1, count + 1):
            guests.append(Guest(folder, index, count, provider))
            stack.callback(guests[-1].stop)
        set_up(guests)
        yield guests
