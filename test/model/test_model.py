"""What the fabric and the chooser reach on a modelled link. Its time is simulated, so exact."""
import csv
import functools

import pytest

from support.build import FORCED_MODES, built
from support.processes import run

SIZES = [4 << 10, 64 << 10, 100_000, 1 << 20, 8 << 20]
SLOW_COPIES = "copy_gigabytes=3 cold_copy_gigabytes=3"


@functools.cache
def modelled(costs, size):
    lines = run([built("link_model"), *costs.split(), size]).stdout.splitlines()
    return {row.pop("mode"): {name: float(row[name]) for name in row}
            for row in csv.DictReader(lines)}


@pytest.mark.parametrize("size", SIZES[1:])
@pytest.mark.parametrize("costs", ["gigabits=25", "gigabits=100"])
def test_large_writes_fill_the_link_with_one_copy_at_each_end(costs, size):
    figures = modelled(costs, size)
    assert figures["auto"]["fill"] >= 0.9
    assert figures["bcopy"]["copies"] <= 2.05


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("costs", ["gigabits=25", "gigabits=100", SLOW_COPIES])
def test_auto_is_near_the_best_mode_and_registers_only_where_that_pays(costs, size):
    figures = modelled(costs, size)
    best = max(figures[mode]["fill"] for mode in FORCED_MODES)
    assert figures["auto"]["fill"] >= 0.9 * best
    if best == figures["bcopy"]["fill"]:
        assert figures["auto"]["zero_copy_share"] <= 0.1


def test_zero_copy_is_chosen_where_copies_are_slow():
    assert modelled(SLOW_COPIES, 8 << 20)["auto"]["zero_copy_share"] >= 0.9


def test_a_bad_cost_is_named():
    result = run([built("link_model"), "gigabits=fast", 4096], check=False)
    assert result.returncode == 2 and "'gigabits=fast'" in result.stderr
