"""Runs a command under a CPU quota, in a control group below this process's own."""
import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

MOUNTS = Path("/sys/fs/cgroup")
PERIOD_US = 100_000


def own_group() -> Path | None:
    """None unless a new group in it could be given a quota."""
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, name = line.split(":", 2)
        if "cpu" in controllers.split(","):
            return MOUNTS / "cpu" / name.lstrip("/")
        passed_on = MOUNTS / name.lstrip("/") / "cgroup.subtree_control"
        if not controllers and passed_on.exists() and "cpu" in passed_on.read_text().split():
            return passed_on.parent
    return None


def possible() -> bool:
    group = own_group()
    return group is not None and os.access(group, os.W_OK)


@contextlib.contextmanager
def launcher(cores: float | None) -> Iterator[list[str]]:
    """Yields the words to put before the command."""
    parent = own_group() if cores else None
    if cores is None or parent is None:
        yield []
        return
    group = parent / f"sdp-bench-{os.getpid()}"
    group.mkdir()
    try:
        quota = next(file for name in ("cpu.max", "cpu.cfs_quota_us")
                     if (file := group / name).exists())
        quota.write_text(str(int(cores * PERIOD_US)))
        yield ["sh", "-c", 'echo $$ >"$0" && exec "$@"', str(group / "cgroup.procs")]
    finally:
        group.rmdir()
