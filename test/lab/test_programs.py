"""Unmodified programs between two hosts, with the library's counters as the witness."""
import json

import pytest

from lab.hosts import await_output, by_rdma, library, ports, shell
from support.build import MODES, built

pytestmark = [pytest.mark.deadline(400), pytest.mark.above_the_fabric]
MIB = 1 << 20


def serve(hosts, script, announcement):
    job = hosts.server.start(["sh", "-c", f"exec {script}"], library())
    await_output(job, announcement)
    return job


def totals(guest, program):
    """What a running program has sent and received, over all its connections so far."""
    survey = json.loads(shell(guest, f"{built('sdp')} stat --json"))
    process, = (each for each in survey["processes"] if each["program"] == program)
    return process["sent"], process["received"]


def grow_until(enough, run):
    """Each run checks its own bytes. One can be over before an emulated host has offloaded, so they
    grow until the counters that a run returns are enough."""
    for scale in (1, 4, 16, 64):
        counters = run(scale)
        print(scale, counters)
        if enough(counters):
            return
    pytest.fail(f"RDMA carried too little: {counters}")


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("size", [1, 8177, 300_000, 64 * MIB])
def test_sdpperf_verifies(hosts, mode, size):
    port = next(ports)
    server = hosts.server.start(
        [str(built("sdpperf")), "server", "--bind", hosts.address, "-p", str(port)])
    await_output(server, str(port))

    def run(scale):
        return json.loads(shell(
            hosts.client, f"{built('sdpperf')} -H {hosts.address} -p {port} --mode {mode} --verify "
                          f"--json --warmup 0 -l {scale / 2} -m {size}",
            {"LIBSDP_OFFLOAD_AFTER": "0"}))["carried"]
    by_mode = mode != "auto" and size > 100_000
    grow_until(lambda carried: (carried[mode] if by_mode else by_rdma(carried)) >= size / 2, run)


def test_redis(hosts):
    port = next(ports)
    serve(hosts, f"redis-server --port {port} --protected-mode no --save '' --dir /tmp", "Ready to")
    where = f"-h {hosts.address} -p {port}"

    def run(scale):
        count = 1000 * scale
        shell(hosts.client, f"redis-benchmark {where} -c 4 -n {count} -q incr {scale}", library())
        assert int(shell(hosts.client, f"redis-cli {where} get {scale}")) == count
        return totals(hosts.server, "redis-server")
    grow_until(lambda both: all(by_rdma(way) > way["tcp"] for way in both), run)


def test_iperf3(hosts):
    port = next(ports)
    serve(hosts, f"iperf3 --server --forceflush --port {port}", "listening")

    def run(scale):
        report = shell(hosts.client, f"iperf3 -c {hosts.address} -p {port} -t {3 * scale} --json",
                       library())
        assert json.loads(report)["end"]["sum_received"]["bytes"] > 0
        return totals(hosts.server, "iperf3")[1]
    grow_until(lambda received: by_rdma(received) >= MIB, run)


def test_socat(hosts):
    def run(scale):
        port, size = next(ports), 4 * MIB * scale
        file = f"/tmp/{port}"
        shell(hosts.client, f"head -c {size} /dev/urandom >{file}; : >{file}.back")
        serve(hosts, f"socat -d -d -b 4096 TCP-LISTEN:{port} PIPE", "listening")
        # ignoreeof keeps the connection open, so that its counters can be read.
        hosts.client.start(["socat", f"OPEN:{file},ignoreeof!!CREATE:{file}.back",
                            f"TCP:{hosts.address}:{port}"], library())
        shell(hosts.client, f"until [ $(stat -c %s {file}.back) = {size} ]; do sleep 1; done; "
                            f"cmp {file} {file}.back; rm {file}.back")
        both = totals(hosts.client, "socat")
        hosts.end_jobs()
        return both
    grow_until(lambda both: all(by_rdma(way) >= MIB for way in both), run)
