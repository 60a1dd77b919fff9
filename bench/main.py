"""Measures libsdp beside TCP and its peers in one interleaved run, and prints Markdown tables."""
import argparse
import datetime
import fnmatch
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import link_model
import report
import verbs_counts
from probes import Probe
from results import Results
from rig import BUILD, ROOT, Failure, Rig, set_up
from rows import Row, tables

NEEDED = ("libsdp.so", "sdpperf", "bench_bare_limit", "bench_busy_host",
          "bench_idle_connections", "bench_one_end")


class Effort(NamedTuple):
    rounds: int
    seconds: float
    idle_connections: int


FULL = Effort(rounds=5, seconds=0.3, idle_connections=10_000)
QUICK = Effort(rounds=1, seconds=0.1, idle_connections=1000)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("patterns", nargs="*", metavar="ROW",
                        help="only these rows: a name, its first words, or a pattern with *")
    parser.add_argument("--list", action="store_true", help="list the rows")
    parser.add_argument("--quick", action="store_true", help="one short round, for a rough look")
    parser.add_argument("--rounds", type=int, metavar="N", help=f"from 1 to 99 ({FULL.rounds})")
    parser.add_argument("--save", type=Path, metavar="FILE", default=BUILD / "bench.json",
                        help="where the samples go, as JSON (bench.json in the build folder)")
    parser.add_argument("--load", type=Path, metavar="FILE", help="show saved samples instead")
    parser.add_argument("--update-docs", action="store_true",
                        help="rewrite the tables in docs/performance.md")
    parser.add_argument("--plots", action="store_true",
                        help="only redraw docs/modes-early.png and docs/modes-late.png")
    parser.add_argument("--verbs", action="store_true",
                        help="only count what a message costs on RDMA, in the lab")
    parser.add_argument("--model", action="store_true",
                        help="only run the model of an RDMA link, and redraw docs/link-model.png")
    arguments = parser.parse_args()
    if arguments.rounds is not None and not 1 <= arguments.rounds <= 99:
        parser.error("--rounds must be from 1 to 99")
    if arguments.patterns and (arguments.update_docs or arguments.load or arguments.plots):
        parser.error("rows cannot be chosen with --update-docs, --load or --plots")
    return arguments


def choose_rows(patterns: list[str]) -> list[Row]:
    def matches(row: Row, pattern: str) -> bool:
        return fnmatch.fnmatch(row.name, pattern) or row.name.startswith(pattern + "-")

    rows = [row for table in tables() for row in table.rows]
    wanted = [pattern.lower() for pattern in patterns] or ["*"]
    for pattern in wanted:
        if not any(matches(row, pattern) for row in rows):
            raise ValueError(f"no row matches {pattern!r}; --list shows them")
    return [row for row in rows if any(matches(row, pattern) for pattern in wanted)]


def describe_setting(effort: Effort) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (f"Measured on {datetime.date.today()}: {model[1] if model else platform.machine()}, "
            f"{len(os.sched_getaffinity(0))} cores, Linux {platform.release().split('-')[0]}, "
            f"load {os.getloadavg()[0]:.1f} at the start. Rounds: {effort.rounds}, of "
            f"{effort.seconds} s for each figure. Idle connections: {effort.idle_connections:,}.")


def take_sample(probe: Probe, rig: Rig, results: Results) -> None:
    try:
        sample = probe.measure(rig)
    except (Failure, OSError, ValueError, ZeroDivisionError) as error:
        results.failures[probe.key] = str(error)
    else:
        results.samples.setdefault(probe.key, []).append(sample)


def measure(rows: list[Row], rig: Rig, effort: Effort, saved: Path) -> Results:
    results = Results(describe_setting(effort), [row.name for row in rows])
    results.save(saved)
    probes = [probe for turn in range(max(row.samples_per_round for row in rows))
              for probe in {probe.key: probe for row in rows if turn < row.samples_per_round
                            for probe in row.probes}.values()]
    for number in range(1, effort.rounds + 1):
        for done, probe in enumerate(probes):
            progress = f"round {number} of {effort.rounds}"
            if sys.stderr.isatty():
                print(f"\r\033[K{progress}, {done + 1}/{len(probes)}: {probe.key}"[:83], end="",
                      file=sys.stderr, flush=True)
            elif done == 0:
                print(progress, file=sys.stderr)
            if probe.key not in results.failures:
                take_sample(probe, rig, results)
        results.save(saved)
        # So that neither side of a ratio always runs in the other's wake.
        probes.reverse()
    print("\r\033[K" if sys.stderr.isatty() else "", f"saved {saved}", sep="", file=sys.stderr)
    return results


def draw_plots(rig: Rig, effort: Effort) -> None:
    for receiver in ("early", "late"):
        prefix = rig.scratch / f"modes-{receiver}"
        subprocess.run([str(BUILD / "sdpperf"), "compare", "--receiver", receiver, "--length",
                        "0.1", "--rounds", str(min(effort.rounds, 3)), "--save", str(prefix)],
                       env=rig.environment(library=True), check=True)
        shutil.copy(prefix.with_suffix(".png"), ROOT / "docs")


def main() -> int:
    arguments = parse_arguments()
    rows = choose_rows(arguments.patterns)
    if arguments.list:
        for name, title in {row.name: row.title for row in rows}.items():
            print(f"{name:20}{title}")
        return 0

    if arguments.verbs:
        verbs_counts.print_table(BUILD / "libsdp.so")
        return 0

    if arguments.model:
        link_model.show(BUILD / "link_model", ROOT / "docs/link-model.png")
        return 0

    if arguments.load:
        results = Results.load(arguments.load)
    else:
        for name in NEEDED:
            if not (BUILD / name).exists():
                raise ValueError(f"{BUILD / name} is missing; run ./dev bench")
        effort = QUICK if arguments.quick else FULL
        effort = effort._replace(rounds=arguments.rounds or effort.rounds)
        with set_up(BUILD, effort.seconds, effort.idle_connections) as rig:
            if arguments.plots:
                draw_plots(rig, effort)
                return 0
            results = measure(rows, rig, effort, arguments.save)

    text = report.render(results)
    print(text, end="")
    if arguments.update_docs:
        if set(results.rows) != {row.name for row in rows}:
            raise ValueError("the documentation takes only a run of every row")
        report.update(ROOT / "docs/performance.md", text)
    return 1 if results.failures else 0


if __name__ == "__main__":
    # Unwinding stops the servers, which are in process groups of their own.
    for stop in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    try:
        sys.exit(main())
    except (OSError, ValueError, subprocess.CalledProcessError) as problem:
        sys.exit(f"bench: {problem}")
    except KeyboardInterrupt:
        sys.exit(130)
