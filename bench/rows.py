"""The benchmark's tables: what each row measures, and its goal."""
from collections.abc import Callable
from dataclasses import dataclass, replace

import bridge
import outside
import quota
from cells import (REQUESTS, ROUND_TRIP, Unit, digits, size_text, stream_unit, verdict,
                   with_spread)
from probes import IDLE, START, Probe, bare, busy_host, sdpperf
from results import NotMeasured, Results
from web_stack import web_stack

KIB, MIB = 1 << 10, 1 << 20
STREAM_GOALS = {64: 10, 4 * KIB: 6, 64 * KIB: 3, 256 * KIB: 4, MIB: 4, 8 * MIB: 2.5}
SHARE_OF_BARE_LIMIT = 0.8
SHARE_OF_BEST_MODE = 0.9
FORCED_MODES = ("bcopy", "srcavail", "sinkavail")
RR = "-t TCP_RR -r 64"
ONE_CORE = " -T ONE_CPU"
TWO_CORES = " -T TWO_CPUS"


@dataclass(frozen=True)
class Row:
    name: str  # for choosing rows on the command line
    title: str
    probes: list[Probe]
    cells: Callable[[Results], list[str]]
    samples_per_round: int = 1


def closely(row: Row, samples_per_round: int = 5) -> Row:
    """For a goal that is nearer than the machine's noise."""
    return replace(row, samples_per_round=samples_per_round)


@dataclass(frozen=True)
class Table:
    title: str
    headings: list[str]
    rows: list[Row]


def stream(size: int) -> str:
    """Small writes are read 64 KiB at a time, as a program would read them."""
    return f"-t TCP_STREAM -m {size} -M {max(size, 64 * KIB)}"


def short(size: int) -> str:
    return size_text(size).replace(" ", "").removesuffix("B").removesuffix("i").lower()


def bare_streams(size: int) -> list[Probe]:
    ways = ["small-ring", "ring", *(["one-copy", "shared-copy"] if size >= 64 * KIB else [])]
    return [bare(way, size) for way in ways]


def on_tcp(results: Results, probe: Probe) -> str:
    """A mark for a figure that was taken with the library, but not on SDP."""
    stayed = any(sample.get("share_tcp", 0) > 0.5 for sample in results.samples[probe.key])
    return " (on TCP)" if stayed else ""


def versus(name: str, title: str, unit: Unit, tcp: Probe, sdp: Probe, goal: float | None,
           limits: list[Probe] | None = None) -> Row:
    """With `limits`, the goal is capped at a share of the best of them."""
    def cells(results: Results) -> list[str]:
        ratio = results.ratio(sdp, tcp)
        judged = ["–", "–"]
        if goal is not None:
            target = goal
            if limits:
                limit = results.ratio(results.fastest(limits), tcp)
                target = min(goal, SHARE_OF_BARE_LIMIT * limit)
            judged = [f"{target:.3g}" + ("" if target == goal else f" (cap on {goal})"),
                      verdict(ratio >= target)]
        return [unit.speed(results, tcp), unit.speed(results, sdp) + on_tcp(results, sdp),
                unit.cpu(results, tcp), unit.cpu(results, sdp), digits(ratio), *judged]

    return Row(name, title, [tcp, sdp, *(limits or [])], cells)


def by_sdpperf(name: str, title: str, unit: Unit, options: str, goal: float,
               limits: list[Probe] | None = None) -> Row:
    return versus(name, title, unit, sdpperf("tcp", options), sdpperf("auto", options), goal,
                  limits)


def by_program(name: str, title: str, unit: Unit, probe: Callable[[bool], Probe],
               goal: float | None = None) -> Row:
    return versus(name, title, unit, probe(False), probe(True), goal)


def speed_rows() -> list[Row]:
    return [
        by_sdpperf("rr", "64 B round trip", ROUND_TRIP, RR, 30),
        closely(versus("rr-ucx", "The same, with UCX as the baseline", ROUND_TRIP,
                       outside.ucx("tag_lat", 64), sdpperf("auto", RR), 1)),
        *(closely(by_sdpperf(f"stream-{short(size)}", f"Stream of {size_text(size)} writes",
                             stream_unit(size), stream(size), goal, bare_streams(size)), 3)
          for size, goal in STREAM_GOALS.items()),
        by_program("redis-1", "Redis GET, 1 client", REQUESTS, lambda on: outside.redis(on, 1), 6),
        by_program("redis-50", "Redis GET, 50 clients", REQUESTS,
                   lambda on: outside.redis(on, 50), 5),
        by_program("nginx", "nginx with wrk, 50 connections", REQUESTS, outside.nginx, 2.2),
        by_program("pgbench", "pgbench, select only, 1 client", REQUESTS, outside.pgbench),
        by_program("iperf3", "iperf3, 128 KiB writes", stream_unit(outside.IPERF3_WRITE_BYTES),
                   outside.iperf3),
        by_program("sockperf", "sockperf, 64 B round trip", ROUND_TRIP, outside.sockperf),
    ]


def paced_rows() -> list[Row]:
    tcp, sdp = (sdpperf(mode, RR + " --interval 1000", 3) for mode in ("tcp", "auto"))

    def latency(results: Results) -> list[str]:
        ratio = results.median(tcp, "median_us") / results.median(sdp, "median_us")
        plain, fast = (with_spread(results.values(end, "median_us"), "µs") for end in (tcp, sdp))
        return [plain, fast + on_tcp(results, sdp), "–", "–", digits(ratio), "1",
                verdict(ratio >= 1)]

    def cpu(results: Results) -> list[str]:
        ratio = results.median(sdp, "cpu_ns") / results.median(tcp, "cpu_ns")
        return ["–", "–", *(with_spread([ns / 1e3 for ns in results.values(end, "cpu_ns")], "µs")
                            for end in (tcp, sdp)),
                digits(ratio), "at most 1.5", verdict(ratio <= 1.5)]

    return [Row("paced-latency", "One request a millisecond: median latency", [tcp, sdp], latency),
            Row("paced-cpu", "One request a millisecond: CPU", [tcp, sdp], cpu)]


def quota_rows() -> list[Row]:
    """A receiver that is late by just under the default spin tempts the sender to spin longest."""
    if not quota.possible():
        return []
    return [versus(name, f"On a quota of half a core: {title}", unit,
                   sdpperf("tcp", options, 6, cores=0.5), sdpperf("auto", options, 6, cores=0.5), 1)
            for name, title, unit, options in (
                ("quota-rr", "round trips", REQUESTS, RR),
                ("quota-late", "256 KiB stream, late receiver", stream_unit(256 * KIB),
                 stream(256 * KIB) + " --receiver late --late-by 45"))]


def cost_rows() -> list[Row]:
    bulk, bulk_unit = stream(64 * KIB), stream_unit(64 * KIB)
    # A goal of 0.95 leaves no room for the scheduler's luck in placing the ends.
    pinned = RR + TWO_CORES
    plain = sdpperf("tcp", pinned)
    return [
        closely(by_sdpperf("short-connections", "Connect, request, reply, close", ROUND_TRIP,
                           "-t TCP_CRR -r 64" + TWO_CORES, 0.95)),
        closely(versus("plain-server", "Round trip, server without the library", ROUND_TRIP,
                       plain, sdpperf("auto", pinned + " --server-mode tcp"), 0.95)),
        closely(versus("plain-client", "Round trip, client without the library", ROUND_TRIP,
                       plain, sdpperf("tcp", pinned + " --server-mode auto"), 0.95)),
        by_sdpperf("one-core-rr", "Round trip on one core", ROUND_TRIP, RR + ONE_CORE, 1),
        by_sdpperf("one-core-stream", "64 KiB stream on one core", bulk_unit, bulk + ONE_CORE, 1),
        by_sdpperf("pairs-rr", "Round trips, 16 pairs on two cores", REQUESTS, RR + " -P 16", 1),
        by_sdpperf("pairs-stream", "64 KiB streams, 16 pairs on two cores", bulk_unit,
                   bulk + " -P 16", 1),
        *paced_rows(),
        *quota_rows(),
    ]


def by_shape(name: str, title: str, unit: Unit, shape: str, size: int, goal: float,
             cores: int = 2) -> Row:
    return versus(name, title + (", on one core" if cores == 1 else ""), unit,
                  busy_host(False, shape, size, cores), busy_host(True, shape, size, cores), goal)


def lifetime_rows(shape: str, whose: str, lengths: tuple[int, ...]) -> list[Row]:
    goals = {(35, 2): 2, (110, 2): 5, (110, 1): 1.5} if shape == "lifetime" else {}
    return [by_shape(f"{shape}-{length}" + ("-one-core" if cores == 1 else ""),
                     f"{length:,} round trip{'s' * (length > 1)} {whose}", ROUND_TRIP, shape,
                     length, goals.get((length, cores), 0.95), cores)
            for cores in (2, 1) for length in lengths]


def crowd_rows(pairs: int) -> list[Row]:
    sdp = busy_host(True, "crowd", pairs)
    return [by_shape(f"crowd-{pairs}", f"Round trips, {pairs} pairs", REQUESTS, "crowd", pairs, 1),
            versus(f"crowd-{pairs}-bare", "The same, with bare threads as the baseline", REQUESTS,
                   busy_host(False, "bare-crowd", pairs), sdp, 0.7)]


def web_cpu_row() -> Row:
    tcp, sdp = (web_stack(library, persistent=False) for library in (False, True))

    def cells(results: Results) -> list[str]:
        ratio = results.ratio(sdp, tcp, "cpu_ns")
        return [*(REQUESTS.speed(results, end) for end in (tcp, sdp)),
                *(REQUESTS.cpu(results, end) for end in (tcp, sdp)), digits(ratio), "at most 1",
                verdict(ratio <= 1)]

    return Row("web-new", "Web stack, new connections for each page: CPU", [tcp, sdp], cells)


def busy_host_rows() -> list[Row]:
    return [
        *lifetime_rows("lifetime", "a connection", (1, 10, 18, 24, 35, 110, 1000)),
        *lifetime_rows("new-clients", "a new client", (1, 18, 60, 110, 300, 1000)),
        *crowd_rows(16),
        *crowd_rows(200),
        *(by_shape(f"loops-{pairs}", f"Round trips, {title}, beside a busy loop on each core",
                   REQUESTS, "crowd-beside-loops", pairs, 1)
          for pairs, title in ((1, "1 pair"), (16, "16 pairs"))),
        by_program("pgbench-64", "pgbench, select only, 64 clients", REQUESTS,
                   lambda on: outside.pgbench(on, 64), 1.2),
        web_cpu_row(),
        by_program("web-persistent", "Web stack, persistent connections", REQUESTS,
                   lambda on: web_stack(on, persistent=True), 1.5),
        *(by_shape(f"file-{short(size)}", f"sendfile of {size_text(size)}", stream_unit(1), "file",
                   size, 3) for size in (MIB, 64 * MIB)),
    ]


def bridge_rows() -> list[Row]:
    def lifetime(length: int) -> Row:
        return by_program(f"bridge-lifetime-{length}", f"{length:,} round trips a connection",
                          ROUND_TRIP, lambda on: bridge.lifetimes(length, on, on), 0.95)

    def one_sided(plain: str) -> list[Row]:
        ends = (plain != "server", plain != "client")
        title = f"{plain} without the library"
        return [
            versus(f"bridge-plain-{plain}", f"Round trip, {title}", ROUND_TRIP,
                   bridge.round_trips(64, False, False), bridge.round_trips(64, *ends), 0.95),
            *(versus(f"bridge-plain-{plain}-{length}",
                     f"{length} round trips a connection, {title}", ROUND_TRIP,
                     bridge.lifetimes(length, False, False), bridge.lifetimes(length, *ends), 0.95)
              for length in (20, 140))]

    def unmounted(length: int) -> Row:
        return versus(f"bridge-missing-{length}",
                      f"{length} round trips a connection, directory missing", ROUND_TRIP,
                      bridge.lifetimes(length, False, False),
                      bridge.lifetimes(length, True, True, mounted=False), 0.95)

    if not bridge.possible():
        return []
    return [
        by_program("bridge-rr", "1 KiB round trip", ROUND_TRIP,
                   lambda on: bridge.round_trips(KIB, on, on), 30),
        by_program("bridge-redis-1", "Redis GET, 1 client", REQUESTS,
                   lambda on: bridge.redis(on, 1), 6),
        by_program("bridge-redis-50", "Redis GET, 50 clients", REQUESTS,
                   lambda on: bridge.redis(on, 50), 5),
        *(closely(lifetime(length), 3) for length in (20, 60, 140, 1000)),
        *(closely(row, 3) for plain in ("server", "client") for row in one_sided(plain)),
        *(closely(unmounted(length), 3) for length in (60, 140)),
    ]


def at_most(name: str, title: str, probe: Probe, field: str, unit: str, most: float) -> Row:
    def cells(results: Results) -> list[str]:
        return [with_spread(results.values(probe, field), unit),
                f"at most {most} {unit}".rstrip() if most else "none",
                verdict(results.median(probe, field) <= most)]

    return Row(name, title, [probe], cells)


def busy_among_idle(results: Results) -> list[str]:
    among, alone = (results.median(IDLE, field) for field in ("rate_among_idle", "rate_alone"))
    rates = [with_spread([rate / 1e3 for rate in results.values(IDLE, field)], "k/s")
             for field in ("rate_among_idle", "rate_alone")]
    return [f"{digits(among / alone)} ({rates[0]} against {rates[1]})", "at least 0.9",
            verdict(among / alone >= 0.9)]


def volley_among_idle(results: Results) -> list[str]:
    among, alone = (with_spread(results.values(IDLE, field), "µs")
                    for field in ("volley_among_idle_us", "volley_alone_us"))
    return [f"{among} against {alone}", "–", "–"]


def footprint_rows() -> list[Row]:
    return [
        at_most("start-time", "No socket: time added to the start", START, "extra_ms", "ms", 0.5),
        at_most("start-threads", "No socket: threads added", START, "threads", "", 0),
        at_most("start-descriptors", "No socket: descriptors added", START, "descriptors", "", 0),
        at_most("idle-offloaded", "Idle connections: left on TCP", IDLE, "on_tcp", "", 0),
        at_most("idle-cpu", "Idle connections: CPU of both processes", IDLE, "idle_cpu_percent",
                "% of a core", 0.5),
        at_most("idle-memory", "Idle connections: memory for each", IDLE, "kib", "KiB", 32),
        at_most("idle-memory-burst", "The same, after a burst on each", IDLE, "kib_after_burst",
                "KiB", 32),
        at_most("idle-descriptors", "Idle connections: descriptors added, for all together", IDLE,
                "descriptors", "", 16),
        Row("idle-busy", "One busy connection among them, against its rate alone", [IDLE],
            busy_among_idle),
        Row("idle-volley", "Requests on 50 of them at once, against those 50 alone", [IDLE],
            volley_among_idle),
    ]


def chooser_row(size: int, receiver: str) -> Row:
    options = f"{stream(size)} --receiver {receiver}"
    forced = [sdpperf(mode, options) for mode in FORCED_MODES]
    auto = sdpperf("auto", options)

    def cells(results: Results) -> list[str]:
        def speed(mode: str, probe: Probe) -> str:
            fell_back = results.median(probe, f"share_{mode}") < 0.9
            return stream_unit(size).speed(results, probe) + (" (fell back)" if fell_back else "")

        ratio = results.ratio(auto, results.fastest(forced))
        chosen = max(("tcp", *FORCED_MODES), key=lambda by: results.median(auto, f"share_{by}"))
        return [*map(speed, FORCED_MODES, forced), stream_unit(size).speed(results, auto), chosen,
                digits(ratio), str(SHARE_OF_BEST_MODE), verdict(ratio >= SHARE_OF_BEST_MODE)]

    return Row(f"auto-{short(size)}-{receiver}", f"{size_text(size)}, {receiver} receiver",
               [*forced, auto], cells)


def peer_row(size: int | None, cpu: bool) -> Row:
    """A size of None stands for the round trip."""
    options, unit = (RR, ROUND_TRIP) if size is None else (stream(size), stream_unit(size))
    contenders = [
        [sdpperf("tcp", options)],
        [sdpperf("tcp", options + " --calls spin")],
        [sdpperf("tcp", options + ONE_CORE)],
        [sdpperf("tcp", options + " --unix")],
        [outside.ucx("tag_lat", 64) if size is None else outside.ucx("tag_bw", size)],
        [sdpperf("auto", options)],
        [bare("round-trip", 64)] if size is None else bare_streams(size),
    ]

    def cell(results: Results, probes: list[Probe]) -> str:
        try:
            return (unit.cpu if cpu else unit.speed)(results, results.fastest(probes))
        except NotMeasured:
            return "not measured"

    return Row(f"peers-{'rr' if size is None else short(size)}",
               "64 B round trip" if size is None else f"{size_text(size)} stream",
               [probe for probes in contenders for probe in probes],
               lambda results: [cell(results, probes) for probes in contenders])


def tables() -> list[Table]:
    ratios = ["Workload", "TCP", "libsdp", "TCP's CPU", "libsdp's CPU", "Ratio", "Goal", "Result"]
    peers = ["Workload", "TCP", "TCP, polling", "TCP, one core", "Unix socket", "UCX", "libsdp",
             "Bare limit"]
    peer_sizes = [None, *STREAM_GOALS]
    return [
        Table("Speed", ratios, speed_rows()),
        Table("Never slower", ratios, cost_rows()),
        Table("A busy host", ratios, busy_host_rows()),
        Table("Between containers", ratios, bridge_rows()),
        Table("Footprint", ["What", "Measured", "Goal", "Result"], footprint_rows()),
        Table("`auto` against the best forced mode",
              ["Stream", *FORCED_MODES, "auto", "Mostly by", "Ratio", "Goal", "Result"],
              [closely(chooser_row(size, receiver), 3) for receiver in ("early", "late")
               for size in STREAM_GOALS]),
        Table("Beside its peers", peers, [peer_row(size, cpu=False) for size in peer_sizes]),
        Table("CPU beside its peers", peers, [peer_row(size, cpu=True) for size in peer_sizes]),
    ]
