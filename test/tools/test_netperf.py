"""sdpperf under netperf's flags. Speed is not asserted."""
import contextlib
import json
import os
import re
import select
import socket
import time

import pytest

from support.build import built
from tools.test_sdpperf import SHORT, measure, proxy, sdpperf, share, start_server


def columns(selectors, *arguments):
    """A run's figures by selector. The arguments must include "--"."""
    _, headings, values = sdpperf(*SHORT, *arguments, "-o", selectors).stdout.splitlines()
    assert len(headings.split(",")) == len(selectors.split(","))
    found = dict(zip(selectors.split(","), values.split(","), strict=True))
    for name, value in found.items():
        with contextlib.suppress(ValueError):
            found[name] = float(value)
    return found


@pytest.mark.parametrize("flags, name, size", [
    ("", "10^6bits/s", 1e6 / 8), ("-f g", "10^9bits/s", 1e9 / 8), ("-fk", "10^3bits/s", 1e3 / 8),
    ("-f M", "MBytes/s", 1 << 20), ("-f K", "KBytes/s", 1 << 10), ("-f x", "Trans/s", 1 << 16)])
def test_units(flags, name, size):
    found = columns("THROUGHPUT,THROUGHPUT_UNITS,LOCAL_BYTES_SENT,ELAPSED_TIME", *flags.split(),
                    "--")
    assert found["THROUGHPUT_UNITS"] == name
    assert found["THROUGHPUT"] == pytest.approx(
        found["LOCAL_BYTES_SENT"] / size / found["ELAPSED_TIME"], rel=0.06, abs=0.01)


def test_verbosity():
    assert float(sdpperf(*SHORT, "-v", 0).stdout) > 0
    assert sdpperf(*SHORT, "-v0", "-tTCP_RR", "--", "-r", ",9", "-o",
                   "request_size, response_size").stdout == "64,9\n"
    usual, more = (sdpperf(*SHORT, "-f", "G", "-v", level).stdout for level in (1, 2))
    assert "GBytes/s" in usual and "send buffer" not in usual and "send buffer" in more


def test_a_fallback_is_told_beside_bare_figures():
    done = sdpperf(*SHORT, "-v", 0, "--mode", "auto", "--server-mode", "tcp")
    assert float(done.stdout) > 0 and "no_library" in done.stderr


def test_each_hosts_processors(processes):
    _, host, port = start_server(processes)
    found = columns("THROUGHPUT,LOCAL_CPU_UTIL,LOCAL_CPU_COUNT,LOCAL_SD,REMOTE_CPU_UTIL,SD_UNITS",
                    "-H", host, "-p", port, "-t", "TCP_RR", "-cC", "--calls", "spin", "--")
    assert 0 < found["LOCAL_CPU_UTIL"] <= 100 and 0 < found["REMOTE_CPU_UTIL"] <= 100
    assert (found["LOCAL_CPU_COUNT"], found["SD_UNITS"]) == (os.cpu_count(), "usec/Tran")
    assert found["LOCAL_SD"] == pytest.approx(
        1e4 * found["LOCAL_CPU_UTIL"] * os.cpu_count() / found["THROUGHPUT"], rel=0.01)
    assert columns("LOCAL_CPU_UTIL", "-C", 1000, "--") == {"LOCAL_CPU_UTIL": -1}
    text = sdpperf(*SHORT, "-c").stdout
    assert re.search(r"local cpu .*% .* usec/KB", text) and "remote cpu" not in text


@pytest.mark.parametrize("test", ["TCP_STREAM", "TCP_MAERTS", "TCP_RR"])
def test_interim_results_add_up(test):
    began = time.time()
    done = sdpperf("-t", test, "-l", 0.6, "-D", "0.1,1000", "-f", "B", "-P", 2, "--json")
    parts = [[float(each) for each in found] for found in re.findall(
        r"^Interim result: +(\S+) Bytes/s over (\S+) seconds ending at (\S+)$", done.stderr, re.M)]
    assert parts and all(seconds >= 0.1 and began < end < time.time() for _, seconds, end in parts)
    moved = sum(rate * seconds for rate, seconds, _ in parts)
    assert 0 < moved <= 1.01 * json.loads(done.stdout)["bytes"]


@pytest.mark.parametrize("calls, test", [("blocking", "TCP_STREAM"), ("asio", "TCP_CRR")])
def test_socket_buffers(calls, test):
    # The kernel doubles them.
    assert list(columns("LSS_SIZE_END,LSR_SIZE_END,RSS_SIZE_END,RSR_SIZE_END", "--calls", calls,
                        "-t", test, "--", "-s", "20K,24K", "-S", 30000).values()) == [
        40960, 49152, 60000, 60000]
    assert columns("LSS_SIZE_REQ,LSR_SIZE", "--", "-s", ",20K") == {
        "LSS_SIZE_REQ": -1, "LSR_SIZE": 40960}


@pytest.mark.parametrize("mode", ["tcp", "bcopy"])
@pytest.mark.parametrize("calls", ["blocking", "asio"])
def test_a_burst_accounts_for_every_byte(calls, mode):
    result = measure("-t", "TCP_RR", "--mode", mode, "--calls", calls, "--verify", "--", "-b", 15,
                     "-D", "-r", "100,300")
    assert result["bytes"] == result["messages"] * 400 > 0 and share(result, mode) >= 0.9
    assert result["latency_us"]["mean"] == pytest.approx(16e6 / result["messages_per_second"])


def test_a_burst_is_sent_before_any_answer(processes):
    _, host, port = start_server(processes)
    with socket.create_server((host, 0)) as silent:
        ports = json.dumps({"ports": [silent.getsockname()[1]]}).encode() + b"\n"
        with proxy(port, back=lambda _: ports) as front:
            processes.start([built("sdpperf"), "-H", host, "-p", front, "-t", "TCP_RR", "--warmup",
                             100, "--", "-b", 7, "-r", 10])
            with silent.accept()[0] as data:
                assert len(data.recv(80, socket.MSG_WAITALL)) == 80
                assert not select.select([data], [], [], 0.1)[0]


def test_latencies_are_in_order():
    found = columns("MIN_LATENCY,P50_LATENCY,P90_LATENCY,P99_LATENCY,MAX_LATENCY,STDDEV_LATENCY",
                    "-j", "-t", "TCP_RR", "--")
    *ranks, spread = found.values()
    assert ranks == sorted(ranks) and ranks[0] > 0 and 0 < spread < ranks[-1]


def test_output_without_a_list_and_with_all():
    assert ",Throughput," in sdpperf(*SHORT, "--", "-o", "-m", "1K").stdout
    assert columns(sdpperf("--", "-o", "?").stdout.strip(), "--")["PROTOCOL"] == "TCP"


def test_released_flags_mean_the_same_on_both_sides():
    flags = ["-P", 2, "-t", "TCP_RR", "-r", "5,6", "-T", f"{min(os.sched_getaffinity(0))},"]
    assert measure(*flags)["spec"] == measure("--", "-D", *flags)["spec"]


def test_an_older_server_is_not_asked_for_what_it_would_skip(processes):
    _, host, port = start_server(processes)
    with proxy(port, back=lambda line: line.replace(b',"reads_additions":true', b"")) as front:
        assert "need release 0.2.0" in sdpperf("-H", host, "-p", front, "--", "-S", "1M",
                                               check=False).stderr


@pytest.mark.parametrize("arguments, cause", [
    ("-i 10,3", "netperf's -i before '--' is not supported"),
    ("-s 2", "sdpperf's -s goes after '--'"),
    ("-- -C", "netperf's -C after '--' is not supported"),
    ("-- -k THROUGHPUT", "netperf's -k after '--' is not supported"),
    ("-6", "not supported"),
    ("-x", "there is no -x"),
    ("-P 0", "-v 0 leaves the headings out"),
    ("-l -100", "negative -l is not supported"),
    ("-D -t TCP_RR", "is not a time in seconds"),
    ("-f z", "is not one of G, M, K"),
    ("-- -b 4", "-b is for TCP_RR"),
    ("-- -b", "--burst"),
    ("-- -s 2G", "a socket's buffer in bytes must be"),
    ("-- -s ,", "is not a size"),
    ("-- -o THROUGHPUT,LOCAL_TRANSPORT_RETRANS", "'LOCAL_TRANSPORT_RETRANS' is not supported"),
])
def test_what_is_not_supported_says_so(arguments, cause):
    failed = sdpperf(*arguments.split(), check=False)
    assert failed.returncode in (1, 2) and failed.stdout == ""
    assert cause in failed.stderr
