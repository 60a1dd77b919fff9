"""Redis: an epoll loop that forks to save, replicates, and brings its own allocator."""
import ctypes.util
from pathlib import Path

import pytest

from programs.stage import assert_leaves_tcp
from support.processes import wait_until

PORT, REPLICA_PORT = 6379, 6380
ENDLESS = 2_000_000_000


def start_redis(stage, port=PORT, *options, **how):
    return stage.serve(port, "redis-server", "--port", port, "--save", "",
                       "--logfile", f"{port}.log", "--dbfilename", f"{port}.rdb",
                       "--enable-debug-command", "yes", *options, **how)


def ask(stage, *words, port=PORT):
    return stage.run("redis-cli", "-p", port, *words, library=False).strip()


def info(stage, section, port=PORT):
    lines = ask(stage, "info", section, port=port).splitlines()
    return dict(line.split(":", 1) for line in lines if ":" in line)


def count_to(stage, total, clients, **how):
    stage.run("redis-benchmark", "-q", "-n", total, "-c", clients, "incr", "counter", **how)
    assert ask(stage, "get", "counter") == str(total)


@pytest.mark.parametrize("clients", [1, 50])
def test_benchmark(clients):
    def workload(stage):
        start_redis(stage)
        count_to(stage, 5000 + 500 * clients, clients)

    assert_leaves_tcp(workload)


def test_values_of_every_size_come_back(stage):
    start_redis(stage)
    values = [f"{size:07}" * size for size in range(1, 20_000, 97)]
    script = "".join(f"set key {value}\nget key\n" for value in values)
    assert stage.run("redis-cli", input=script) == "".join(f"OK\n{value}\n" for value in values)
    stage.assert_left_tcp(2 * sum(map(len, values)))


@pytest.mark.parametrize("preloaded", ["server", "client"])
def test_one_end_alone_stays_on_tcp_and_says_why(stage, preloaded):
    start_redis(stage, library=preloaded == "server")
    count_to(stage, 2000, 4, library=preloaded == "client")
    stage.start("redis-benchmark", "-q", "-n", ENDLESS, "-c", 1, "ping",
                library=preloaded == "client")
    wait_until(lambda: [(end["role"], end["reason"]) for end in stage.connections(PORT)]
               == [(preloaded, "no_peer")], "the reason no_peer")


@pytest.mark.parametrize("diskless", ["yes", "no"])
def test_saving_and_replicating_under_load(stage, diskless):
    start_redis(stage, PORT, "--repl-diskless-sync", diskless, "--repl-diskless-sync-delay", 0)
    ask(stage, "debug", "populate", 20_000, "filler", 200)
    load = stage.start("redis-benchmark", "-q", "-n", ENDLESS, "-c", 4, "-r", 1000,
                       "incr", "n__rand_int__")
    stage.wait_for_offload(PORT, ends=8)

    assert ask(stage, "bgsave") == "Background saving started"
    wait_until(lambda: info(stage, "persistence")["rdb_bgsave_in_progress"] == "0", "the save")
    assert info(stage, "persistence")["rdb_last_bgsave_status"] == "ok"
    assert "RDB looks OK" in stage.run("redis-check-rdb", f"{PORT}.rdb")
    # The child that saved only closed its copies of the sockets.
    assert not any(end["hand_backs"] for end in stage.connections(PORT) if end["offloaded"])

    replica = start_redis(stage, REPLICA_PORT, "--replicaof", "127.0.0.1", PORT)
    wait_until(lambda: info(stage, "replication", REPLICA_PORT)["master_link_status"] == "up",
               "the replica to synchronise")
    wait_until(lambda: any(end["pid"] == replica.pid and end["received"]["bcopy"] > 100_000
                           for end in stage.connections(PORT)), "replication over SDP")
    assert load.poll() is None
    load.terminate()
    load.wait()
    wait_until(lambda: ask(stage, "debug", "digest") == ask(stage, "debug", "digest",
                                                            port=REPLICA_PORT), "equal data")
    assert info(stage, "stats")["sync_full"] == "1"
    assert info(stage, "stats")["sync_partial_ok"] == "0"


@pytest.mark.parametrize("order", ["{allocator}:{sdp}", "{sdp}:{allocator}"],
                         ids=["before", "after"])
@pytest.mark.parametrize("name", ["jemalloc", "tcmalloc_minimal"])
def test_under_another_allocator(stage, name, order):
    allocator = ctypes.util.find_library(name)
    assert allocator, f"{name} is missing: ./dev test installs packages/test.txt"
    stage.preload = order.format(allocator=allocator, sdp=stage.preload)
    server = start_redis(stage)
    assert name in Path(f"/proc/{server.pid}/maps").read_text()
    count_to(stage, 20_000, 8)
    assert ask(stage, "bgsave") == "Background saving started"
    wait_until(lambda: info(stage, "persistence")["rdb_bgsave_in_progress"] == "0", "the save")
    assert info(stage, "persistence")["rdb_last_bgsave_status"] == "ok"
    # Each request and each reply would have been a packet with 52 bytes of headers.
    stage.assert_left_tcp(20_000 * 2 * 52)
