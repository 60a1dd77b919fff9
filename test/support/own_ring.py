"""A plug-in that has liburing linked in."""
from pathlib import Path

from support.processes import run


def build_own_ring(folder):
    path = folder / "own_ring.so"
    run(["cc", "-O2", "-Wall", "-Werror", "-D_GNU_SOURCE", "-shared", "-fPIC", "-o", path,
         Path(__file__).with_suffix(".c"), "-l:liburing.a", "-Wl,--exclude-libs,ALL"])
    return path
