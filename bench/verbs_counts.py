"""Counts what a message costs on RDMA in each mode, in the lab, where time means nothing."""
import json
import re
import sys
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.append(str(ROOT / "lab"))
from guests import Guest, boot  # noqa: E402

MESSAGES = 100
SECONDS = 600
# A traced guest answers so late that smaller advertisements would be cancelled.
CASES = (("bcopy", 64), ("bcopy", 64 << 10), ("srcavail", 1 << 20), ("sinkavail", 1 << 20))
COUNTERS = ("work_requests", "signalled", "registrations")
HEADINGS = ("Mode", "Message", "End", "Work requests", "Send completions", "Registrations",
            "System calls: doorbells", "to register, revoke and arm", "to sleep and wake")


def kind_of(call: str, arguments: str) -> str:
    """rxe rings a doorbell by writing 32 bytes to its device, where a card needs no call."""
    if call == "write" and "uverbs" in arguments and re.search(r", 32\b", arguments):
        return "doorbell"
    return "device" if call == "ioctl" and "uverbs" in arguments else "waiting"


def system_calls(trace: Path) -> Counter[str]:
    """Of all threads, between the two marks."""
    _, stretch, _ = re.split(r"getppid\(", trace.read_text())
    return Counter(kind_of(*call) for call in re.findall(r"(?m)^\d+ +(\w+)\((.*)", stretch))


def measure(guests: list[Guest], library: Path, port: int, mode: str, size: int) -> list[list[str]]:
    jobs = []
    for guest, role in zip(guests, ("listen", "connect")):
        jobs.append(guest.start(
            ["strace", "-fy", "-s0", "-o", f"{guest.env['LAB_SHARED']}/{role}{port}", "env",
             f"LD_PRELOAD={library}", f"LIBSDP_MODE={mode}", "LIBSDP_OFFLOAD_AFTER=0",
             "/usr/bin/python3", "-S", "test/lab/end.py", role, guests[0].env["LAB_ADDRESS"],
             str(port), "until", f"count:{MESSAGES}:{size}"]))
        if role == "listen":
            jobs[0].wait_for_output("listening", SECONDS)
    rows = []
    for job, role, end in zip(jobs, ("listen", "connect"), ("sink", "source")):
        if job.wait(SECONDS) != 0:
            sys.exit(f"bench: the {end} failed: {job.stderr}")
        said = {name: value for line in job.stdout.splitlines()
                for name, value in json.loads(line).items()}
        way = "sent" if end == "source" else "received"
        if said["after"][way][mode] - said["before"][way][mode] < 0.95 * MESSAGES * size:
            sys.exit(f"bench: {mode} fell back to BCopy; the machine is too busy for the lab")
        calls = system_calls(guests[0].shared / f"{role}{port}")
        counts = [*(said["after"][name] - said["before"][name] for name in COUNTERS),
                  calls["doorbell"], calls["device"], calls["waiting"]]
        rows.append([mode, f"{size:,} B", end, *(f"{count / MESSAGES:.2f}" for count in counts)])
    return rows[::-1]


def print_table(library: Path) -> None:
    print("|", " | ".join(HEADINGS), "|\n" + "|---" * len(HEADINGS) + "|")
    with boot("rxe", 2) as guests:
        for port, (mode, size) in enumerate(CASES, 7000):
            for row in measure(guests, library, port, mode, size):
                print("|", " | ".join(row), "|", flush=True)
