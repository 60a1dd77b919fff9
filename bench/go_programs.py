#!/usr/bin/python3
"""Compares Go programs under `sdp run --go=yes` with the same on TCP, and prints a table.

Each round runs a load both ways, in alternating order, with a fresh server. A ratio is the median
of the rounds' own. SDP_BUILD names the build folder, and CGO_ENABLED decides whether it is static.
"""
import argparse
import contextlib
import os
import statistics
import subprocess
import sys
from pathlib import Path

from rig import Failure, Program, Rig, free_port, run

HERE = Path(__file__).resolve().parent
BUILD = Path(os.environ.get("SDP_BUILD") or HERE.parent / "build").resolve()
WITH_SERVER = {
    "round_trips": "Round trips of 64 bytes",
    "http": "`net/http` kept alive, 1 KiB pages, 1 client",
    "http_16": "The same, 16 clients",
    "short_connections": "A connection for each round trip",
}
LOADS = {**WITH_SERVER, "files": "No socket: reading a small file",
         "garbage": "No socket: sorting and collecting garbage"}


def measure(program: Path, load: str, seconds: float, library: bool) -> float:
    env = Rig(BUILD, BUILD, seconds, 0).environment(library=False)
    port = free_port()
    command = [*([BUILD / "sdp", "run", "--go=yes"] if library else []), program, load, port]
    with contextlib.ExitStack() as stack:
        if load in WITH_SERVER:
            stack.enter_context(Program([*command, "serve"], env)).await_listener(port)
        return float(run([*command, seconds], env))


def row(program: Path, load: str, seconds: float, rounds: int) -> str:
    rates: dict[bool, list[float]] = {False: [], True: []}
    for turn in range(rounds):
        for library in (turn % 2 == 0, turn % 2 != 0):
            rates[library].append(measure(program, load, seconds, library))
    ratios = [ours / plain for ours, plain in zip(rates[True], rates[False])]
    return (f"| {LOADS[load]} | {statistics.median(rates[False]):,.0f} "
            f"| {statistics.median(ratios):.2f} | {min(ratios):.2f} to {max(ratios):.2f} |")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("loads", nargs="*", metavar="LOAD", help=f"of {', '.join(LOADS)}")
    parser.add_argument("--go", default="go", help="the toolchain's command")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--seconds", type=float, default=0.7, help="of one run")
    options = parser.parse_args()
    if unknown := set(options.loads) - set(LOADS):
        parser.error(f"unknown load: {', '.join(sorted(unknown))}")
    program = BUILD / "bench_go"
    subprocess.run([options.go, "build", "-buildvcs=false", "-o", program], cwd=HERE / "go",
                   check=True)
    print("| Load | On TCP, a second | Ratio | Range |\n|---|---|---|---|")
    try:
        for load in options.loads or LOADS:
            print(row(program, load, options.seconds, options.rounds), flush=True)
    except Failure as failure:
        print(failure, file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
