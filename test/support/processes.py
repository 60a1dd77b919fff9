"""Runs programs so that none outlives its test."""
import contextlib
import os
import signal
import subprocess
import time

from support.build import plain_env


def wait_until(condition, what, seconds=60):
    """Returns the first true value of condition()."""
    give_up = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > give_up:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(0.02)
    return value


def stop(process):
    """Ends a process from Processes.start, with whatever it forked."""
    if process.poll() is None:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(5)
    # It leads a process group of its own, whose id stays reserved while any member lives.
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    for pipe in (process.stdin, process.stdout, process.stderr):
        if pipe:
            with contextlib.suppress(BrokenPipeError):
                pipe.close()


class Processes(contextlib.ExitStack):
    """Owns background programs, and stops them in reverse order."""

    def start(self, command, env=None, **options):
        options.setdefault("stdin", subprocess.DEVNULL)
        process = subprocess.Popen([str(word) for word in command], start_new_session=True,
                                   env=plain_env() if env is None else env, **options)
        self.callback(stop, process)
        return process


def run(command, env=None, seconds=100, check=True, text=True, input=None, **options):
    """Runs a program to its end, and returns a CompletedProcess with its output."""
    if input is not None:
        options["stdin"] = subprocess.PIPE
    with Processes() as processes:
        process = processes.start(command, env, stdout=subprocess.PIPE, stderr=subprocess.PIPE,
                                  text=text, **options)
        try:
            out, err = process.communicate(input, timeout=seconds)
        except subprocess.TimeoutExpired as late:
            raise TimeoutError(f"{process.args} ran for over {seconds} s\n"
                               f"{late.stdout}\n{late.stderr}") from None
    if check and process.returncode != 0:
        raise AssertionError(f"{process.args} ended with {process.returncode}\n{out}\n{err}")
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)
