"""Tries libsdp on the RDMA cards of two hosts, beside perftest, and writes a report.

Start it on one host with that host's address alone. Then start it on the other, with both.
"""
import argparse
import contextlib
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from report import aligned
from rig import BUILD, Failure, Program, Rig

SMALL, LARGE = 64, 1 << 20
STEP_SECONDS, SUITE_SECONDS = 60, 1800


@dataclass(frozen=True)
class Step:
    command: list[str]
    output: str
    problem: str  # empty if it worked

    def text(self) -> str:
        """Indented, so that nothing in it is Markdown."""
        lines = re.sub(r"[^\n\t -~µ]", "?", f"$ {shlex.join(self.command)}\n{self.output}")
        return "".join(f"    {line}\n" for line in [*lines.splitlines(), self.problem] if line)


def environment(**extra: str) -> dict[str, str]:
    """Default settings, and the user's key."""
    key = {name: value for name, value in os.environ.items() if name == "LIBSDP_KEY_FILE"}
    return Rig(BUILD, BUILD, 0, 0).environment(False, **key, **extra,
                                               PATH=f"{BUILD}:{os.environ['PATH']}:/usr/sbin")


def perftests(options: argparse.Namespace) -> list[list[str]]:
    """Both ends must be given the same."""
    both = ["--rdma_cm", "--CPU-freq", *([f"--ib-dev={options.device}"] if options.device else [])]
    return [["ib_send_lat", *both, f"--port={options.port + 1}", f"--size={SMALL}",
             f"--iters={options.round_trips}", "--output=latency"],
            ["ib_read_bw", *both, f"--port={options.port + 2}", f"--size={LARGE}", "--tx-depth=8",
             "--duration=4", "--margin=1", "--report_gbits", "--output=bandwidth"]]


def serve(options: argparse.Namespace) -> None:
    sdpperf = ["sdpperf", "server", "--bind", options.own, "-p", str(options.port)]
    with contextlib.ExitStack() as stack:
        running = [(command, stack.enter_context(Program(command, environment())))
                   for command in (sdpperf, *perftests(options))]
        print(f"Serving. On the other host, run: ./dev cards ITS_ADDRESS {options.own}", flush=True)
        while True:
            time.sleep(1)
            for index, (command, program) in enumerate(running):
                if program.process.poll() is None:
                    continue
                if command is sdpperf:
                    raise program.failure()
                if program.process.returncode != 0:
                    print(program.failure(), file=sys.stderr)
                # perftest serves one client.
                program.__exit__()
                running[index] = command, stack.enter_context(Program(command, environment()))


def take(command: list[str], seconds: float = STEP_SECONDS, /, **variables: str) -> Step:
    print(shlex.join(command), file=sys.stderr, flush=True)
    try:
        ended = subprocess.run(command, env=environment(**variables), stdout=subprocess.PIPE,
                               stderr=subprocess.STDOUT, stdin=subprocess.DEVNULL, check=False,
                               encoding="utf-8", errors="replace", timeout=seconds)
    except (OSError, subprocess.TimeoutExpired) as error:
        return Step(command, "", f"FAILED: {error}")
    problem = f"FAILED: exit status {ended.returncode}" if ended.returncode != 0 else ""
    return Step(command, ended.stdout, problem)


def perftest_figure(step: Step, factor: float) -> str:
    number = re.search(r"^\s*(\d+\.\d+)\s*$", step.output, re.MULTILINE)
    return f"{factor * float(number[1]):.4g}" if number and not step.problem else "failed"


def sdpperf_figure(step: Step) -> str:
    if step.problem:
        return "failed"
    result = json.loads(step.output)
    latency = result.get("latency_us")
    figure = latency["mean"] if latency else result["bytes_per_second"] * 8e-9
    return f"{figure:.4g}" + (f" ({result['fallback']['reason']})" if result["fallback"] else "")


def measure(options: argparse.Namespace) -> bool:
    where = ["-H", options.peer, "-p", str(options.port), "--length", str(options.seconds),
             "--warmup", str(options.seconds / 2)]
    steps = [take(command) for command in (["sdp", "--version"], ["uname", "-srm"],
                                           ["ibv_devinfo"], ["sdp", "doctor"])]
    latency, bandwidth = (take([*command, options.peer]) for command in perftests(options))
    steps += [latency, bandwidth]
    # ib_send_lat gives half of a round trip.
    rows = [["64 B round trip, µs", "ib_send_lat", perftest_figure(latency, 2)],
            ["Stream of 1 MiB, Gb/s", "ib_read_bw", perftest_figure(bandwidth, 1)]]
    for row, test in zip(rows, (["-t", "TCP_RR", "-r", str(SMALL)], ["-m", str(LARGE)])):
        for mode in ("auto", "tcp"):
            steps.append(take(["sdpperf", *where, *test, "--mode", mode, "--json"],
                              STEP_SECONDS + 2 * options.seconds))
            row.append(sdpperf_figure(steps[-1]))
    if not options.quick:
        steps.append(take(["unit_tests", "[conformance],[verbs]"], SUITE_SECONDS,
                          SDP_TEST_FABRIC="verbs", SDP_TEST_RUNS="1000",
                          SDP_TEST_RDMA_ADDRESS=options.own))
        steps.append(take(["sdpperf", "compare", *where], SUITE_SECONDS))
    table = aligned([["Workload", "perftest", "Its figure", "libsdp", "TCP"], *rows])
    failed = [step.command[0] for step in steps if step.problem]
    summary = (f"{table}\nA word beside a figure says why RDMA did not carry that run.\n"
               f"Steps that failed: {', '.join(failed) or 'none'}.\n")
    options.report.write_text("\n".join(["# libsdp on RDMA cards\n", summary,
                                         "## What each step printed\n",
                                         *(step.text() for step in steps)]), encoding="utf-8")
    print(f"{summary}\nThe report is {options.report}. It names this host's devices and addresses.")
    return not failed


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev cards", description=__doc__)
    parser.add_argument("own", metavar="ADDRESS", help="this host's address on its card")
    parser.add_argument("peer", metavar="SERVER", nargs="?", help="that of the host which serves")
    parser.add_argument("--device", help="for perftest, if this host's card is not its first")
    parser.add_argument("--port", type=int, default=12866, help="the first of three (12866)")
    parser.add_argument("--seconds", type=float, default=1, help="of each run of sdpperf (1)")
    parser.add_argument("--round-trips", type=int, default=10_000, metavar="N",
                        help="of ib_send_lat, the same on both hosts (10000)")
    parser.add_argument("--quick", action="store_true",
                        help="leave out the tests and the comparison of the modes")
    parser.add_argument("--report", type=Path, metavar="FILE", default=BUILD / "cards-report.md",
                        help="where it goes (cards-report.md in the build folder)")
    options = parser.parse_args()
    if options.peer is None:
        serve(options)
    # A report that cannot be written should not be found out at the end.
    options.report.touch()
    return 0 if measure(options) else 1


if __name__ == "__main__":
    # Unwinding stops the servers, which are in process groups of their own.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(main())
    except (OSError, Failure) as problem:
        sys.exit(f"cards: {problem}")
    except KeyboardInterrupt:
        sys.exit(130)
