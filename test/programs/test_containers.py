"""Ends in different network namespaces offload through meeting_dir, and behave as on TCP.

SDP_CONTAINER_CROWD is the number of connections in each test of a crowd.
"""
import collections
import json
import os
import platform
import re
import signal
import time
from pathlib import Path

import pytest

from programs.stage import MIB, installed
from programs.tenants import PORT, Link
from support import nat
from support.build import built
from support.ports import is_listening
from support.processes import run, wait_until
from tools.ends import sdp, sdp_json

CROWD = int(os.environ.get("SDP_CONTAINER_CROWD", 200))
KERNEL = tuple(map(int, re.findall(r"\d+", platform.release())[:2]))
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


def arrange(site, way):
    """Returns the server's container, the client's, and what the client dials."""
    server = site.container()
    forward = f"dnat ip to {server.address}:{PORT}"
    if way in ("bridge", "bridge_ipv6"):
        return server, site.container(), (server.address6 if "6" in way else server.address, PORT)
    if way == "published_port":
        site.rewrite(output=f"tcp dport 8080 {forward}")
        return server, site, (site.address, 8080)
    if way == "published_on_loopback":
        site.network.administer("echo 1 >/proc/sys/net/ipv4/conf/bridge1/route_localnet")
        site.rewrite(output=f"tcp dport 8080 {forward}", postrouting="oif bridge1 masquerade")
        return server, site, ("127.0.0.1", 8080)
    if way == "to_the_host":
        return site, server, (site.address, PORT)
    client = site.container(bridge=2)
    if way == "masquerade":
        site.rewrite(postrouting="oif bridge1 masquerade")
        return server, client, (server.address, PORT)
    if way == "service_address":
        site.rewrite(prerouting=f"ip daddr 10.96.0.10 tcp dport 80 {forward}")
        return server, client, ("10.96.0.10", 80)
    assert way == "inbound_sidecar"
    server.network.load_rules(nat.table(prerouting=f"tcp dport 80 redirect to :{PORT}"))
    return server, client, (server.address, 80)


@pytest.mark.parametrize("way", ["bridge", "bridge_ipv6", "published_port", "published_on_loopback",
                                 "to_the_host", "masquerade", "service_address",
                                 "inbound_sidecar"])
def test_each_way_offloads_and_keeps_its_addresses(site, way):
    servers, clients, dialled = arrange(site, way)
    seen = []
    for library in (False, True):
        server, client = site.tenant(servers, library), site.tenant(clients, library)
        link = Link(server, client, *dialled)
        if library:
            link.offload().assert_carried_by_sdp()
        seen.append([server.do("s.getsockname()[:2], s.getpeername()[0]"),
                     client.do("s.getsockname()[0], s.getpeername()[:2]")])
        server.kill()
    assert seen[0] == seen[1]
    assert site.entries() == []


def test_a_changed_port_stays_on_tcp(site):
    server, client = site.tenant(), site.tenant(site.container(bridge=2))
    site.rewrite(postrouting="oif bridge1 meta l4proto tcp masquerade to :2000-3000")
    assert Link(server, client).reasons_on_tcp() == ["no_peer", "no_peer"]


def test_a_firewall_still_refuses(site):
    server, client = site.tenant(), site.tenant(site.container(bridge=2))
    Link(server, client).offload()
    site.network.load_rules("add table inet wall; add chain inet wall through "
                            "{ type filter hook forward priority 0; }; "
                            "add rule inet wall through tcp flags syn reject with tcp reset")
    refused = client.do(f"error_of(lambda: dial({server.container.address!r}, {PORT}))")
    assert refused == "ConnectionRefusedError"


@needs_root
@pytest.mark.parametrize("servers, clients", [
    pytest.param({"user": 65534}, {"user": 65533}, id="two_users"),
    pytest.param({"own_users": True}, {"own_users": True}, id="user_namespaces"),
    pytest.param({"user": 65533}, {"own_users": True}, id="an_unmapped_user"),
    pytest.param({"own_pids": False}, {}, id="one_sees_the_other")])
def test_strangers_offload_by_bcopy(site, servers, clients):
    forced = {"mode": "srcavail"}
    server = site.tenant(settings=forced, **servers)
    server.do("os.umask(0o077)")
    link = Link(server, site.tenant(settings=forced, **clients)).offload()
    link.assert_carried_by_sdp(size=60_000)
    assert [(end["zero_copy_reason"], end["sent"]["srcavail"]) for end in shown(link)] == [
        ("other_user", 0)] * 2


@needs_root
def test_one_pid_namespace_and_user_give_zero_copy(site):
    link = Link(*(site.tenant(settings={"mode": "srcavail"}, own_pids=False) for _ in range(2)))
    link.offload().assert_carried_by_sdp(size=60_000)
    assert all(end["sent"]["srcavail"] > 0 for end in shown(link))


@pytest.mark.parametrize("server_sends", [False, True], ids=["up", "down"])
def test_one_way_bulk_offloads(site, server_sends):
    link = Link(site.tenant(), site.tenant())
    source, sink = [link.client, link.server][::-1 if server_sends else 1]

    def offloaded():
        sink.begin(f"drain(s, {16 * MIB})")
        source.do(f"pour(s, {16 * MIB})")
        assert sink.result()[0] == 16 * MIB
        return sink.state()["received_by_sdp"] > 0

    wait_until(offloaded, "the offload", seconds=20)


def await_sleep():
    """Far longer than any spin. If it is too short, the test only proves less."""
    time.sleep(0.03)


@pytest.mark.parametrize("forked", [False, True], ids=["itself", "forked"])
def test_every_kind_of_wait_is_woken(site, forked):
    link = Link(site.tenant(), site.tenant()).offload()
    if forked:
        for end in (link.server, link.client):
            end.do("hand_over_to_child()")
        link.offload()
    for sleeper, waker in ((link.server, link.client), (link.client, link.server)):
        for how in ("blocking", "poll", "select", "epoll", "epoll_edge", "two_threads"):
            sleeper.begin(f"wait_for(s, {how!r})")
            await_sleep()
            waker.do("pour(s, 1)")
            assert sleeper.result(), f"{how}, reading"
            sleeper.do("drain(s, 1)")
            if how == "blocking":
                continue
            filled = sleeper.do("pour(s, 1 << 30, flags=socket.MSG_DONTWAIT)")
            sleeper.begin(f"wait_for(s, {how!r}, writing=True)")
            await_sleep()
            assert waker.do(f"drain(s, {filled})")[0] == filled
            assert sleeper.result(), f"{how}, writing"
            link.offload()
    link.assert_carried_by_sdp()


@needs_root
@pytest.mark.parametrize("stopped", [False, True], ids=["busy_elsewhere", "stopped"])
def test_unheard_rings_lose_no_wake_up(site, stopped):
    """More rings than the lent socket holds, at a bell whose own queue would take them all."""
    count, container = 900, site.container()
    container.network.administer("echo 5000 >/proc/sys/net/unix/max_dgram_qlen")
    at_once = {"offload_after": 0}
    server = site.tenant(container, settings=at_once, own_pids=False)
    client = site.tenant(settings=at_once)
    server.do(f"listener, every = listen_at({PORT}), []")
    client.do("every = []")
    for _ in range(count // 100):
        client.do(f"new = [dial({container.address!r}, {PORT}) for _ in range(100)]; every += new")
        server.do("new = [patient(listener.accept()[0]) for _ in range(100)]; every += new")

        def offloaded():
            server.begin("exchange(new, False, 15)")
            client.do("exchange(new, True, 15)")
            server.result()
            return client.do("all(record(each)['sending'] for each in new)")

        wait_until(offloaded, "the offloads", seconds=20)
    # Two waits leave them cold, so that each is rung for by itself.
    server.do("waiter = select.epoll(); [waiter.register(each, select.EPOLLIN) for each in every];"
              "[waiter.poll(0.05) for _ in range(3)]")
    if stopped:
        os.kill(server.pid, signal.SIGSTOP)
    client.do("[each.send(b'.') for each in every]")
    os.kill(server.pid, signal.SIGCONT)
    wait_until(lambda: server.do(f"len(waiter.poll(1, {count}))") == count, "every socket", 10)


@pytest.mark.parametrize("library", [False, True], ids=["tcp", "sdp"])
@pytest.mark.parametrize("server_dies", [False, True], ids=["client", "server"])
def test_a_killed_container_leaves_all_that_it_sent(site, server_dies, library):
    link = Link(site.tenant(library=library), site.tenant(library=library))
    if library:
        link.offload()
    victim, survivor = [link.client, link.server][::-1 if server_dies else 1]
    survivor.begin(f"drain(s, {251 * 40_000})")
    victim.do(f"pour(s, {251 * 40_000})")
    survivor.result()
    accepted = victim.do("pour(s, 1 << 30, flags=socket.MSG_DONTWAIT)")
    assert not library or victim.state()["sending"]
    victim.kill()
    assert survivor.do("drain(s)") == [accepted, "end"]


@pytest.mark.parametrize("library", [False, True], ids=["tcp", "sdp"])
def test_a_container_killed_while_it_sends_loses_nothing(site, library):
    link = Link(site.tenant(library=library), site.tenant(library=library))
    if library:
        link.offload()
    piece, ledger = 251 * 16, site.directory("ledger") / "pieces"
    ledger.touch()
    link.server.begin("drain(s)")
    link.client.begin(f"pour_for_ever(s, {piece}, {str(ledger)!r})")
    wait_until(lambda: ledger.stat().st_size > 2000, "the stream to flow")
    link.client.kill()
    received, accepted = link.server.result()[0], ledger.stat().st_size * piece
    assert accepted <= received <= accepted + piece
    assert not library or link.server.state()["received_by_sdp"] > 1000 * piece


def test_a_peer_that_has_gone_leaves_no_descriptor(site):
    server = site.tenant()
    Link(server, site.tenant()).offload()
    server.do("first = s")
    before = server.do("descriptor_count()")
    Link(server, site.tenant()).offload().client.kill()
    server.do("drain(s); s.close()")
    wait_until(lambda: server.do("descriptor_count()") == before, "the descriptors to go", 10)


@pytest.mark.parametrize("rounds", [0, 1, 2, 8])
def test_a_child_takes_over_in_mid_meeting(site, rounds):
    link = Link(*(site.tenant(settings={"offload_after": 0}) for _ in range(2))).talk(rounds)
    for end in (link.server, link.client):
        end.do("hand_over_to_child()")
    link.offload().assert_carried_by_sdp()
    assert site.entries() == []


@pytest.mark.parametrize("library", [False, True], ids=["tcp", "sdp"])
def test_a_death_after_a_half_close_ends_a_blocked_send(site, library):
    link = Link(site.tenant(library=library), site.tenant(library=library))
    if library:
        link.offload()
    link.client.do("s.shutdown(socket.SHUT_WR)")
    assert link.server.do("drain(s)") == [0, "end"]
    link.server.do("pour(s, 1000)")
    # TCP says nothing of a later death, so only a pidfd lets the sending stay offloaded.
    assert not library or link.server.state()["sending"] == (KERNEL >= (6, 5))
    link.server.begin("error_of(lambda: pour(s, 1 << 40))")
    await_sleep()
    link.client.kill()
    assert link.server.result() in ("BrokenPipeError", "ConnectionResetError")


@pytest.mark.deadline(120 + CROWD // 20)
@pytest.mark.parametrize("way, timestamps", [("own_addresses", 1), ("masquerade", 1),
                                             ("masquerade", 2), ("same_addresses", 1)])
def test_no_reply_reaches_the_wrong_container(site, way, timestamps):
    """With the same addresses, or with no offsets, twins even have the same timestamps."""
    servers = site.container()
    server = site.tenant(servers, settings={"offload_after": 0})
    clients, wave = [], 10
    for _ in range(20):
        container = site.container(bridge=2)
        container.network.sysctl(tcp_timestamps=timestamps)
        if way == "same_addresses":
            container.network.administer("ip address add 10.9.0.2/32 dev lo")
            container.network.load_rules(nat.table(postrouting="oif eth0 masquerade"))
        clients.append(site.tenant(container, settings={"offload_after": 0}))
    if way == "masquerade":
        site.rewrite(postrouting="oif bridge1 masquerade")
    server.do(f"listener = listen_at({PORT})")
    server.begin(f"serve_crowd(listener, {CROWD})")
    for client in clients:
        client.await_start()
    tally = collections.Counter()
    for first in range(10_000, 10_000 + CROWD // len(clients), wave):
        start = time.monotonic() + 0.02
        for number, client in enumerate(clients):
            source = "10.9.0.2" if way == "same_addresses" else client.container.address
            client.begin(f"join_crowd({number}, {source!r}, range({first}, {first + wave}), "
                         f"{servers.address, PORT}, {start}, 80)")
        for client in clients:
            tally.update(client.result())
    print(dict(tally))
    assert (tally["crossed"], server.result()["crossed"]) == (0, 0)
    assert tally["offloaded"] + tally["on_tcp"] == CROWD
    assert tally["offloaded"] + tally["refuted"] > 0
    assert way != "own_addresses" or tally["offloaded"] > CROWD / 2


def namespace_of(container):
    return Path(f"/proc/{container.network.pid}/ns/net").stat().st_ino


def shown(link):
    """What `sdp stat` on the host says of the server's end and the client's."""
    everything = sdp_json("stat", "--interval=0.01", f"--port={PORT}")["connections"]
    return [each for end in (link.server, link.client) for each in everything
            if each["network_namespace"] == namespace_of(end.container)]


def test_stat_shows_both_ends_with_their_namespaces(site):
    link = Link(site.tenant(), site.tenant()).offload()
    server, client = shown(link)
    assert (server["fabric"], client["fabric"]) == ("shm", "shm")
    assert (server["local"], server["remote"]) == (client["remote"], client["local"])
    assert server["pid_namespace"] != client["pid_namespace"]
    table = sdp("stat", "--interval=0.01", "--pid", server["pid"], "--pid", client["pid"]).stdout
    for end in (server, client):
        assert re.search(rf"^ *{end['pid']} +\S+ +{end['network_namespace']} +{end['local']} ",
                         table, re.MULTILINE), table


def test_stat_asks_the_end_in_another_namespace(site):
    # Its addresses are its own, or a test that runs beside it would leave the other end in doubt.
    bridge = 3 + os.getpid() % 250
    server = site.tenant(site.container(bridge), settings={"meeting_dir": site.folder / "absent"})
    link = Link(server, site.tenant(site.container(bridge))).talk(500)
    assert shown(link)[1]["peer_reason"] == "meeting_dir_missing"


def start_under_runc(site, name, user, command):
    """A container with no capability, whose image knows nothing of the library."""
    container, bundle = site.container(), site.directory(name)
    (bundle / "rootfs").mkdir()

    def bound(source, target, access="ro"):
        return {"destination": str(target), "source": str(source), "options": ["rbind", access]}

    (bundle / "config.json").write_text(json.dumps({
        "ociVersion": "1.0.2",
        "root": {"path": "rootfs", "readonly": True},
        "process": {"args": list(map(str, command)), "cwd": "/", "noNewPrivileges": True,
                    "user": {"uid": user, "gid": user}, "capabilities": {},
                    "env": ["LD_PRELOAD=/opt/libsdp/libsdp.so", "LIBSDP_MEETING_DIR=/run/libsdp"]},
        "mounts": [{"destination": "/proc", "type": "proc", "source": "proc"},
                   {"destination": "/dev", "type": "tmpfs", "source": "tmpfs"},
                   *(bound(path, path) for path in ("/usr", "/lib", "/lib64")
                     if os.path.exists(path)),
                   bound(built("libsdp.so"), "/opt/libsdp/libsdp.so"),
                   bound(site.meeting_dir, "/run/libsdp", "rw")],
        "linux": {"namespaces": [
            *({"type": kind} for kind in ("pid", "ipc", "uts", "mount")),
            {"type": "network", "path": f"/proc/{container.network.pid}/ns/net"}]}}))
    runc = [installed("runc"), "--root", site.folder / "state"]
    identity = f"{site.folder.name}-{name}"
    site.processes.start([*runc, "run", "--bundle", bundle, identity])
    site.processes.callback(run, [*runc, "delete", "--force", identity], check=False)
    return container


@needs_root
def test_redis_offloads_under_runc(site):
    server = start_under_runc(site, "server", 999, [installed("redis-server"), "--port", PORT,
                                                    "--protected-mode", "no", "--save", ""])
    wait_until(lambda: is_listening(PORT, server.network.pid), "Redis to listen", seconds=20)
    client = start_under_runc(site, "client", 1000, [
        installed("redis-benchmark"), "-h", server.address, "-p", PORT, "-c", 5, "-t", "get", "-l",
        "-q"])

    def busy_by_sdp():
        ends = sdp_json("stat", "--interval=0.01", f"--port={PORT}")["connections"]
        busy = {end["network_namespace"] for end in ends if end["received"]["bcopy"] > 10_000}
        return busy >= {namespace_of(server), namespace_of(client)}

    wait_until(busy_by_sdp, "both containers to offload", seconds=20)
