"""sdpperf: its tests, its accounting, its verification and its refusals. Speed is not asserted."""
import contextlib
import csv
import json
import os
import shutil
import signal
import socket
import subprocess
import threading
from pathlib import Path

import pytest

from support.build import FORCED_MODES, built, library_env, plain_env, settings_env
from support.ports import free_port
from support.processes import run, wait_until

TESTS = ("TCP_STREAM", "TCP_MAERTS", "TCP_RR", "TCP_CRR")
SHORT = ("-l", 0.1, "--warmup", 0.1)
SHORTEST = ("-l", 0.01, "--warmup", 0.01)


def sdpperf(*arguments, env=None, **options):
    return run([built("sdpperf"), *arguments], env or settings_env(), **options)


def measure(*arguments, env=None):
    return json.loads(sdpperf(*SHORT, "--json", *arguments, env=env).stdout)


def share(result, *carriers):
    return sum(result["carried"][carrier] for carrier in carriers) / result["bytes"]


def start_server(processes, *arguments, env=None):
    server = processes.start([built("sdpperf"), "server", "-p", 0, *arguments],
                             env or settings_env(), stdout=subprocess.PIPE, text=True)
    host, _, port = server.stdout.readline().split()[-1].rpartition(":")
    return server, host, int(port)


def children(pid):
    def parent(stat):
        with contextlib.suppress(OSError):
            return int(stat.read_text().rpartition(")")[2].split()[1])

    return [int(stat.parent.name) for stat in Path("/proc").glob("[0-9]*/stat")
            if parent(stat) == pid]


def is_running(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


@pytest.mark.parametrize("mode", ["tcp", "auto"])
@pytest.mark.parametrize("calls", ["blocking", "asio", "spin"])
@pytest.mark.parametrize("test", TESTS)
def test_each_test_accounts_for_every_byte(test, calls, mode):
    is_stream = test in TESTS[:2]
    sizes = ("-m", 1001, "-M", 4099) if is_stream else ("-r", "1001,70000")
    result = measure("-t", test, "--calls", calls, "--mode", mode, "-P", 2, "--verify", "--",
                     *sizes)
    assert result["bytes"] == result["messages"] * (1001 if is_stream else 71001) > 0
    assert sum(result["carried"].values()) == result["bytes"]
    assert (result["client"]["sent_bytes"] == 0) == (test == "TCP_MAERTS")
    assert result["cpu_ns_per_byte"] > 0
    if is_stream:
        assert result["latency_us"] is None
    else:
        ranks = [result["latency_us"][name] for name in ("p50", "p90", "p99", "p999", "max")]
        assert ranks == sorted(ranks) and ranks[0] > 0


@pytest.mark.parametrize("write, read", [(1, 1), (1, 7), (7, 1), (8, 8), (4096, 1000)])
def test_reads_need_not_line_up_with_writes(write, read):
    result = measure("--verify", "-m", write, "-M", read)
    assert result["server"]["received_bytes"] == result["messages"] * write > 0


@pytest.mark.parametrize("receiver", ["early", "late"])
@pytest.mark.parametrize("mode", FORCED_MODES)
def test_a_forced_mode_carries_the_bytes(mode, receiver):
    result = measure("--mode", mode, "--receiver", receiver, "--verify", "-m", "1M")
    assert share(result, mode) >= 0.9, result
    assert result["fallback"] is None
    assert result["client"]["library"]["sent"] == result["server"]["library"]["received"]


def test_a_preloaded_sdpperf_follows_its_environment():
    result = measure("-m", "1M", env=library_env(mode="srcavail", offload_after=0))
    assert share(result, "srcavail") >= 0.9, result


def test_sdp_run_offloads_it():
    output = run([built("sdp"), "run", built("sdpperf"), "--json", "-t", "TCP_RR", "-l", 0.1,
                  "--warmup", 1], settings_env()).stdout
    assert share(json.loads(output), "tcp") < 0.1


def test_mode_tcp_takes_the_library_out():
    result = measure("--mode", "tcp", env=library_env())
    assert result["client"]["library"] is None and result["server"]["library"] is None
    assert share(result, "tcp") == 1 and result["fallback"] is None


def test_a_peer_without_the_library_is_named_as_the_reason():
    result = measure("--mode", "auto", "--server-mode", "tcp")
    assert share(result, "tcp") == 1
    assert result["fallback"]["reason"] == "no_library"


def test_an_interval_paces_the_requests():
    result = measure("-t", "TCP_RR", "--unix", "--interval", 10_000)
    assert 1 <= result["messages"] <= result["seconds"] / 0.01


def test_a_server_stays_on_loopback_and_takes_each_mode_in_turn(processes):
    _, host, port = start_server(processes)
    assert host == "127.0.0.1"
    for mode in ("tcp", *FORCED_MODES):
        result = measure("-H", host, "-p", port, "--mode", mode, "-t", "TCP_MAERTS", "-m", "1M")
        assert share(result, mode) >= 0.9, result


def test_a_preloaded_server_and_client_offload(processes):
    env = library_env(offload_after=0)
    _, host, port = start_server(processes, env=env)
    assert share(measure("-H", host, "-p", port, env=env), "tcp") < 0.1


def test_a_server_refuses_bad_orders_and_carries_on(processes):
    _, host, port = start_server(processes)
    spec = measure()["spec"]

    def order(**changes):
        return json.dumps({"version": 1, "role": "server", "host": "", "ports": [],
                           "spec": {**spec, **changes}})

    for line, cause in [("GET / HTTP/1.1", "not an sdpperf control message"),
                        ("[" * 5000, "nests too deeply"),
                        (json.dumps({"version": 2}), "different releases"),
                        (order(server_mode="auto LD_PRELOAD=x"), "is not one of"),
                        (order(send_bytes=1 << 40), "a size in bytes must be"),
                        (order(connections=-1), "number of connections must be"),
                        (order(connections=1e30), "whole number")]:
        with socket.create_connection((host, port)) as control, control.makefile() as answers:
            control.sendall(line.encode() + b"\n")
            assert cause in json.loads(answers.readline())["error"]
    assert measure("-H", host, "-p", port)["bytes"] > 0


def relay(source, sink, change=lambda data: data):
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(change(data))
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


@contextlib.contextmanager
def proxy(port, forward=lambda data: data, back=lambda data: data):
    """Relays one connection to `port`, and yields the port that it listens on."""
    def serve():
        with listener.accept()[0] as near, socket.create_connection(("127.0.0.1", port)) as far:
            threading.Thread(target=relay, args=(far, near, back), daemon=True).start()
            relay(near, far, forward)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield listener.getsockname()[1]


@pytest.mark.parametrize("damage", [
    pytest.param(lambda head: head[:500] + bytes([head[500] ^ 1]) + head[501:], id="wrong"),
    pytest.param(lambda head: head[:500] + head[501:], id="lost byte"),
    pytest.param(lambda head: head[:1000] + head[2000:], id="lost message"),
    pytest.param(lambda head: head[:1000] + head, id="repeated message"),
    pytest.param(lambda head: head[1000:2000] + head[:1000] + head[2000:], id="reordered"),
])
def test_verification_catches_a_damaged_stream(processes, damage):
    _, host, port = start_server(processes)
    head = bytearray()

    def damage_head(data):
        if len(head) >= 3000:
            return data
        head.extend(data)
        return damage(bytes(head)) if len(head) >= 3000 else b""

    def divert_data(line):
        if not line.startswith(b'{"ports"'):
            return line
        diverted = processes.enter_context(proxy(json.loads(line)["ports"][0], damage_head))
        return json.dumps({"ports": [diverted]}).encode() + b"\n"

    with proxy(port, back=divert_data) as front:
        failed = sdpperf("-H", host, "-p", front, "--verify", "-m", 1000, "--warmup", 30,
                         check=False)
    assert failed.returncode == 1 and failed.stdout == ""
    assert "server: verification failed: byte " in failed.stderr


def test_a_servers_words_stay_text(processes):
    _, host, port = start_server(processes)
    with proxy(port, back=lambda _: b'{"error": "a\\u001b[2J\\nb"}\n') as front:
        failed = sdpperf("-H", host, "-p", front, check=False)
    assert failed.stderr == "sdpperf: server: a\\x1b[2J\\x0ab\n"


@pytest.mark.parametrize("victim", ["sdpperf", "worker"])
def test_no_worker_outlives_a_killed_run(processes, victim):
    client = processes.start([built("sdpperf"), "-l", 1000, "--interval", 1000],
                             stderr=subprocess.PIPE, text=True)
    wait_until(lambda: len(children(client.pid)) == 2, "both workers")
    workers = children(client.pid)
    os.kill(client.pid if victim == "sdpperf" else workers[1], signal.SIGKILL)
    wait_until(lambda: not any(map(is_running, workers)), "the workers to end")
    assert client.wait() != 0
    assert ("ended by a signal" in client.stderr.read()) == (victim == "worker")


def test_compare_saves_the_same_figures_as_json_csv_and_a_plot(tmp_path):
    prefix = tmp_path / "it's `a` \"sweep\""
    done = sdpperf("compare", "--sizes", "1M,64", *SHORTEST, "--save", prefix)
    modes = ["tcp", *FORCED_MODES, "auto"]
    assert done.stdout.splitlines()[0].split() == ["size", *modes, "auto:tcp"]
    assert "[1/20]" in done.stderr

    results = json.loads(Path(f"{prefix}.json").read_text())["results"]
    rows = list(csv.DictReader(Path(f"{prefix}.csv").read_text().splitlines()))
    assert [(row["test"], row["size"], row["mode"]) for row in rows] == [
        (test, size, mode) for test in ("TCP_RR", "TCP_STREAM") for size in ("64", "1048576")
        for mode in modes]
    for row, result in zip(rows, results, strict=True):
        assert float(row["bytes_per_second"]) == pytest.approx(result["bytes_per_second"], abs=1)
        assert int(row["srcavail_bytes"]) == result["carried"]["srcavail"]
    assert Path(f"{prefix}.png").read_bytes().startswith(b"\x89PNG")


def test_compare_does_without_gnuplot(tmp_path):
    done = sdpperf("compare", "--sizes", 64, "--modes", "tcp", *SHORTEST, "--save",
                   tmp_path / "sweep", env=settings_env() | {"PATH": str(tmp_path)})
    assert "gnuplot is not installed" in done.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["sweep.csv", "sweep.json"]


def test_compare_marks_a_fallback_with_its_reason_and_remedy(tmp_path):
    config = tmp_path / "libsdp.conf"
    config.write_text("use tcp server * *:*\nuse tcp client * *:*\n")
    output = sdpperf("compare", "-t", "TCP_STREAM", "--sizes", "1M", "--modes", "tcp,srcavail",
                     *SHORTEST, env=settings_env(config_file=config)).stdout
    tcp, srcavail = output.splitlines()[1].split()[-2:]
    assert "*" not in tcp and srcavail.endswith("*1")
    assert "*1 fell back (rule): A 'use tcp' rule matches." in output


def test_a_mode_without_a_library_to_load_is_an_error(tmp_path):
    alone = shutil.copy(built("sdpperf"), tmp_path)
    failed = run([alone, "--mode", "auto"], plain_env(), check=False)
    assert failed.returncode == 1 and "libsdp.so" in failed.stderr


def test_an_absent_server_is_named():
    port = free_port()
    failed = sdpperf("-H", "127.0.0.1", "-p", port, check=False)
    assert failed.returncode == 1
    assert f"cannot connect to 127.0.0.1:{port}: Connection refused" in failed.stderr


@pytest.mark.parametrize("arguments, cause", [
    ("-t UDP_RR", "is not one of TCP_STREAM"),
    ("--mode fast", "is not one of tcp"),
    ("-m 0", "must be from 1 to 268435456"),
    ("-m 1G", "must be from 1 to 268435456"),
    ("-m lots", "is not a size"),
    ("-m 256M -P 3", "at most 1 GiB"),
    ("-P 257", "must be from 1 to 256"),
    ("-l nan", "length in seconds must be"),
    ("-r 64", "-r is for TCP_RR"),
    ("-t TCP_RR -m 64", "use -r"),
    ("-t TCP_RR -r 1,2,3", "one value, or two"),
    ("-p 1", "requires --host"),
    ("-T 1023", "cannot run on CPU 1023"),
    ("-l 1 compare", "options after 'compare'"),
    ("compare --sizes 64,,1K", "is not a size"),
    ("compare --rounds 0", "must be from 1 to 99"),
    ("compare --save /dev/null/sweep", "cannot save in /dev/null/"),
])
def test_bad_input_is_refused_with_its_cause(arguments, cause):
    failed = sdpperf(*arguments.split(), check=False)
    assert failed.returncode in (1, 2) and failed.stdout == ""
    assert cause in failed.stderr
