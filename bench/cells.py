"""Writes figures and verdicts as table cells."""
import math
from dataclasses import dataclass

from probes import Probe
from results import Figure, NotMeasured, Results


def digits(value: float) -> str:
    """Three significant digits, and no exponent."""
    if value == int(value) and abs(value) < 100:
        return str(int(value))
    places = 2 - math.floor(math.log10(abs(value)))
    return f"{round(value, places):,.{max(places, 0)}f}"


def with_spread(values: list[float], unit: str) -> str:
    figure = Figure.of(values)
    spread = "" if figure.spread is None else f" ±{figure.spread:.0%}"
    return f"{digits(figure.median)} {unit}".rstrip() + spread


def size_text(size: int) -> str:
    for shift, unit in ((20, "MiB"), (10, "KiB")):
        if size >= 1 << shift:
            return f"{size >> shift} {unit}"
    return f"{size} B"


def verdict(met: bool) -> str:
    return "met" if met else "**missed**"


@dataclass(frozen=True)
class Unit:
    """Shows a rate as the time of a round trip, as requests a second, or as a stream's GB/s."""
    name: str
    message_bytes: int = 0

    def speed(self, results: Results, probe: Probe) -> str:
        rates = results.values(probe)
        if self.message_bytes:
            return with_spread([rate * self.message_bytes / 1e9 for rate in rates], self.name)
        if self.name == "µs":
            return with_spread([1e6 / rate for rate in rates], self.name)
        return with_spread([rate / 1e3 for rate in rates], self.name)

    def cpu(self, results: Results, probe: Probe) -> str:
        try:
            ns = results.median(probe, "cpu_ns")
        except NotMeasured:
            return "–"
        if self.message_bytes:
            return f"{digits(ns / self.message_bytes)} ns/B"
        return f"{digits(ns / 1e3)} µs"


ROUND_TRIP = Unit("µs")
REQUESTS = Unit("k/s")


def stream_unit(size: int) -> Unit:
    return Unit("GB/s", size)
