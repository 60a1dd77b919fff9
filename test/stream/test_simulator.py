"""Runs the simulator of two whole ends. It also fails if a change of state is never reached."""
import os
import re
import subprocess

from support.build import built, plain_env

RUNS = 30_000


def simulate(*arguments):
    return subprocess.run([built("stream_simulator"), *map(str, arguments)], env=plain_env(),
                          capture_output=True, text=True, check=False)


def test_every_stream_is_exact_or_reset_for_a_cause():
    result = simulate(os.environ.get("SDP_TEST_SEED") or 1, RUNS)
    assert result.returncode == 0, result.stdout + result.stderr
    assert int(re.search(r"(\d+) ends failed over", result.stdout)[1]) > RUNS / 30


def test_a_seed_replays_exactly_whatever_ran_before_it():
    alone = simulate(300, 20, "--trace").stdout.splitlines()[:-2]
    after_others = simulate(200, 120, "--trace").stdout.splitlines()[:-2]
    assert len(alone) > 1000
    assert after_others[-len(alone):] == alone
