"""Runs the scenarios of test/socket."""
import functools

from support.build import built, plain_env
from support.processes import run


def scenario_command(name, *arguments):
    return [built("socket_scenarios"), name, *arguments]


def scenario_tags():
    rows = (line.split() for line in run(scenario_command("--list")).stdout.splitlines())
    return {name: tags for name, *tags in sorted(rows)}


def transcript(name, env, *arguments, seconds=50):
    result = run(scenario_command(name, *arguments), env, seconds=seconds)
    # A failed check in a child lands here, and so would anything that the library printed.
    assert result.stderr == "", result.stdout + result.stderr
    assert result.stdout != ""
    return result.stdout.splitlines()


@functools.cache
def on_kernel(name):
    return transcript(name, plain_env())
