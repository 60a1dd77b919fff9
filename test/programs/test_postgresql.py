"""PostgreSQL: the postmaster accepts, and a forked backend takes each socket over."""
import os
import signal
from pathlib import Path

import pytest

from programs.stage import installed
from support.processes import wait_until

PORT = 5432
NOBODY = 65534
SERVER = ["-h", "127.0.0.1", "-U", "tester"]


def tool(name):
    return installed(name, *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True))


def query(stage, text, database="postgres"):
    return stage.run(tool("psql"), *SERVER, "-XAtc", text, database).strip()


@pytest.fixture
def postgres(stage):
    data = stage.folder / "data"
    data.mkdir(mode=0o700)
    unprivileged = []
    if os.geteuid() == 0:  # which PostgreSQL refuses
        os.chown(data, NOBODY, NOBODY)
        unprivileged = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    stage.run(*unprivileged, tool("initdb"), "-N", "--no-locale", "-Atrust", "-Utester", data)
    server = stage.serve(PORT, *unprivileged, tool("postgres"), "-D", data, "-F", "-k", "",
                         "-h", "127.0.0.1", "-p", PORT)
    wait_until(lambda: "accepting" in stage.run(tool("pg_isready"), *SERVER, check=False),
               "PostgreSQL to start")
    stage.run(tool("pgbench"), *SERVER, "--initialize", "--quiet", "postgres")
    yield server
    server.send_signal(signal.SIGINT)
    assert server.wait() == 0


def traffic_of(stage, *command, **how):
    """Returns a client's output, and how many bytes the loopback device carried meanwhile."""
    before = stage.network.loopback_bytes()
    output = stage.run(*command, **how)
    return output, stage.network.loopback_bytes() - before


def assert_under_a_fifth(carried, usual):
    print(f"loopback carried {carried} bytes, {carried / usual:.2%} of {usual}")
    assert carried < usual / 5


def test_pgbench(stage, postgres):
    command = [tool("pgbench"), *SERVER, "-n", "-c4", "-j2", "-t250", "postgres"]
    plain_report, usual = traffic_of(stage, *command, library=False)
    report, carried = traffic_of(stage, *command)
    assert all("processed: 1000/1000" in text for text in (plain_report, report))
    assert query(stage, "select count(*) from pgbench_history") == "2000"
    sums = {query(stage, f"select sum({column}) from pgbench_{table}")
            for table, column in [("accounts", "abalance"), ("tellers", "tbalance"),
                                  ("branches", "bbalance"), ("history", "delta")]}
    assert len(sums) == 1
    assert_under_a_fifth(carried, usual)


def test_dump_and_restore(stage, postgres):
    def rows(dump):
        # These lines hold a key that is new in each dump.
        return [line for line in dump.splitlines()
                if not line.startswith(("\\restrict", "\\unrestrict"))]

    query(stage, "create table wide as select n, repeat(md5(n::text), 100) "
                 "from generate_series(1, 10000) n")
    dump = [tool("pg_dump"), *SERVER]
    expected, usual = traffic_of(stage, *dump, "postgres", library=False)
    dumped, carried = traffic_of(stage, *dump, "postgres")
    assert len(rows(expected)) > 110_000 and rows(dumped) == rows(expected)
    assert_under_a_fifth(carried, usual)

    query(stage, "create database restored")
    _, carried = traffic_of(stage, tool("psql"), *SERVER, "-Xq", "-vON_ERROR_STOP=1", "restored",
                            input=dumped)
    assert sorted(rows(stage.run(*dump, "restored", library=False))) == sorted(rows(expected))
    assert_under_a_fifth(carried, len(dumped))
