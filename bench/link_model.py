"""Runs the link model of test/model/, and gives its figures as a table and a plot."""
import csv
import subprocess
from collections.abc import Iterable
from pathlib import Path

from cells import size_text
from report import aligned

SIZES = [1 << power for power in range(12, 24)]
TABLE_SIZES = [4 << 10, 64 << 10, 1 << 20, 8 << 20]
# Those of sdpperf's plots.
COLOURS = {"bcopy": "#E69F00", "srcavail": "#009E73", "sinkavail": "#CC79A7", "auto": "#0072B2"}
LINKS = {
    "25 Gb/s": {"gigabits": 25},
    "100 Gb/s": {"gigabits": 100},
    "100 Gb/s, copies at 3 GB/s": {"copy_gigabytes": 3, "cold_copy_gigabytes": 3},
}

# By size and mode, the columns that the model prints.
Figures = dict[tuple[int, str], dict[str, float]]


def run(program: Path, sizes: Iterable[int], costs: dict[str, int]) -> Figures:
    words = [*(f"{name}={value}" for name, value in costs.items()), *map(str, sizes)]
    lines = subprocess.check_output([program, *words], text=True).splitlines()
    return {(int(row.pop("size")), row.pop("mode")): {name: float(row[name]) for name in row}
            for row in csv.DictReader(lines)}


def table(links: dict[str, Figures]) -> str:
    return aligned([
        ["Link", "Writes", *COLOURS, "auto's zero copy"],
        *([link, size_text(size), *(f"{figures[size, mode]['fill']:.0%}" for mode in COLOURS),
           f"{figures[size, 'auto']['zero_copy_share']:.0%}"]
          for link, figures in links.items() for size in TABLE_SIZES)])


def plot(links: dict[str, Figures], picture: Path) -> None:
    labels = ", ".join(f"'{size_text(size)}' {size}" for size in SIZES[::2])
    series = ", ".join(f"'-' title '{mode}' with linespoints lc rgb '{colour}' "
                       + ("lw 2 dt 2 pt 7 ps 0.6" if mode == "auto" else "lw 3 pt 6 ps 1.3")
                       for mode, colour in COLOURS.items())
    script = [f"set terminal pngcairo size {500 * len(links)},440 font 'sans,10'",
              f"set multiplot layout 1,{len(links)} title 'Modelled, and not measured on any card'",
              "set logscale x 2; set grid; set yrange [0:100]; set key below maxrows 1 samplen 2",
              f"set xtics nomirror ({labels}); set xrange [{SIZES[0]}/1.4:{SIZES[-1]}*1.4]",
              "set xlabel 'Size of each write'; set ylabel '% of the link'"]
    for link, figures in links.items():
        script += [f"set title '{link}'", f"plot {series}"]
        for mode in COLOURS:
            script += [*(f"{size} {100 * figures[size, mode]['fill']}" for size in SIZES), "e"]
    picture.write_bytes(subprocess.check_output(["gnuplot"], input="\n".join(script).encode()))


def show(program: Path, picture: Path) -> None:
    links = {link: run(program, SIZES, costs) for link, costs in LINKS.items()}
    print(table(links), end="")
    plot(links, picture)
