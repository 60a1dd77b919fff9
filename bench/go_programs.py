#!/usr/bin/python3
"""Compares Go programs under `sdp run --go=yes` with the same on TCP, and prints a table.

Each round runs a load both ways, in alternating order, with a fresh server. A ratio is the median
of the rounds' own. SDP_BUILD names the build folder, and CGO_ENABLED decides whether it is static.
"""
import argparse
import contextlib
import statistics
import subprocess
import sys
from pathlib import Path

from rig import BUILD, ROOT, Failure, Program, Rig, free_port, run, two_cpus

WITH_SERVER = {
    "round_trips": "Round trips of 64 bytes",
    "http": "`net/http` kept alive, 1 KiB pages, 1 client",
    "http_16": "The same, 16 clients",
    "short_connections": "A connection for each round trip",
}
LOADS = {**WITH_SERVER, "files": "No socket: reading a small file",
         "garbage": "No socket: sorting and collecting garbage"}


def measure(program: Path, load: str, seconds: float, cores: list[str], library: bool) -> float:
    env = Rig(BUILD, BUILD, seconds, 0).environment(library=False)
    port = free_port()
    command = [*([BUILD / "sdp", "run", "--go=yes"] if library else []), program, load, port]
    with contextlib.ExitStack() as stack:
        if load in WITH_SERVER:
            server = Program(["taskset", "-c", cores[0], *command, "serve"], env)
            stack.enter_context(server).await_listener(port)
        rate = run(["taskset", "-c", cores[1], *command, seconds], env)
    return float(rate)


def row(program: Path, load: str, seconds: float, cores: list[str], rounds: int) -> str:
    rates: dict[bool, list[float]] = {False: [], True: []}
    for turn in range(rounds):
        for library in (turn % 2 == 0, turn % 2 != 0):
            rates[library].append(measure(program, load, seconds, cores, library))
    ratios = [ours / plain for ours, plain in zip(rates[True], rates[False])]
    low, median, high = statistics.quantiles(ratios)
    return (f"| {LOADS[load]} | {statistics.median(rates[False]):,.0f} "
            f"| {median:.2f} | {low:.2f} to {high:.2f} |")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("loads", nargs="*", metavar="LOAD", help=f"of {', '.join(LOADS)}")
    parser.add_argument("--go", default="go", help="the toolchain's command")
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--cores", choices=["shared", "own", "one"], default="shared",
                        help="the ends share two cores, have one each, or share one")
    parser.add_argument("--seconds", type=float, default=0.2, help="of one run")
    options = parser.parse_args()
    if unknown := set(options.loads) - set(LOADS):
        parser.error(f"unknown load: {', '.join(sorted(unknown))}")
    program = BUILD / "bench_go"
    subprocess.run([options.go, "build", "-buildvcs=false", "-o", program], cwd=ROOT / "bench/go",
                   check=True)
    first, second = map(str, (two_cpus() * 2)[:2])
    cores = {"shared": [f"{first},{second}"] * 2, "own": [first, second], "one": [first] * 2}
    print("| Load | On TCP, a second | Ratio | Quartiles |\n|---|---|---|---|")
    try:
        for load in options.loads or LOADS:
            print(row(program, load, options.seconds, cores[options.cores], options.rounds),
                  flush=True)
    except Failure as failure:
        print(failure, file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
