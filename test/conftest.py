"""Gives every test a deadline and the fixtures that all folders share."""
import signal

import pytest

from support.processes import Processes

DEFAULT_DEADLINE_SECONDS = 120

# nohup, and a shell's background job, ignore these, and the programs under test would inherit that.
for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda _signal, _frame: None)


@pytest.fixture(autouse=True)
def deadline(request):
    marker = request.node.get_closest_marker("deadline")
    seconds = marker.args[0] if marker else DEFAULT_DEADLINE_SECONDS

    def give_up(_signal, _frame):
        pytest.fail(f"still running after {seconds} s")

    previous = signal.signal(signal.SIGALRM, give_up)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    yield
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, previous)


@pytest.fixture
def processes():
    """Starts background programs, and stops them when the test ends."""
    with Processes() as started:
        yield started
