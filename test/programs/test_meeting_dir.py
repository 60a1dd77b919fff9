"""Who gets in through meeting_dir, and what a bad or littered one does."""
import json
import os
import socket

import pytest

from programs.tenants import PORT, Link
from support import nat
from support.build import built, settings_env
from support.processes import run, wait_until

AT_ONCE = {"offload_after": 0}


@pytest.mark.parametrize("servers, clients", [("none", "none"), ("one", "none"), ("none", "one"),
                                              ("one", "another")])
def test_without_a_common_directory_nothing_crosses(site, servers, clients):
    paths = {"none": "none", "one": site.meeting_dir, "another": site.directory("another")}
    ends = [site.tenant(settings={"meeting_dir": paths[name], "fabric": "shm"})
            for name in (servers, clients)]
    assert Link(*ends).reasons_on_tcp() == ["remote_peer" if name == "none" else "no_peer"
                                            for name in (servers, clients)]


def test_without_timestamps_it_says_unproven(site):
    link = [site.tenant(), site.tenant()]
    link[1].container.network.sysctl(tcp_timestamps=0)
    assert Link(*link).reasons_on_tcp() == ["unproven", "unproven"]


def spoiling(site, how):
    """The mounts of a container whose view of the directory is of no use."""
    path = site.meeting_dir
    return {"missing": f"mount -t tmpfs none {site.folder}",
            "denied": f"mount --bind {path} {path} && mount -o remount,bind,ro {path}",
            "full": f"mount -t tmpfs -o nr_inodes=1 none {path}"}[how]


@pytest.mark.parametrize("at_server", [False, True], ids=["client", "server"])
@pytest.mark.parametrize("how", ["missing", "denied", "full"])
def test_a_useless_directory_means_tcp_and_says_why(site, how, at_server):
    order = 1 if at_server else -1
    ends = [site.tenant(mounts=spoiling(site, how)), site.tenant()][::order]
    assert Link(*ends).reasons_on_tcp()[::order] == [f"meeting_dir_{how}", "no_peer"]


@pytest.mark.parametrize("directory, reasons", [("missing", ["meeting_dir_missing"] * 2),
                                                ("none", ["not_busy", "remote_peer"])])
def test_later_connections_know_the_reason_without_a_search(site, directory, reasons):
    """With no directory, it is conntrack that makes a client look for a sidecar."""
    settings = {"meeting_dir": "none" if directory == "none" else site.folder / directory,
                "fabric": "shm"}
    server, client = (site.tenant(settings=settings) for _ in range(2))
    if directory == "none":
        client.container.network.load_rules(nat.table(output="tcp dport 53 redirect to :5353"))
    for _ in range(12):
        Link(server, client).talk(60)
    assert [end["reason"] for end in Link(server, client).states()] == reasons


def test_without_proc_both_ends_say_that_the_directory_is_missing(site):
    ends = [site.tenant(mounts="mount -t tmpfs none /proc") for _ in range(2)]
    assert Link(*ends).reasons_on_tcp() == ["meeting_dir_missing"] * 2


@pytest.mark.parametrize("how, verdict, words", [
    (None, ("ok", "note"), "trusts everybody"), ("missing", "failure", "No such file"),
    ("denied", "failure", "Read-only"), ("full", "failure", "No space")])
def test_the_doctor_checks_the_directory(site, how, verdict, words):
    launcher = site.launcher(settings_env(meeting_dir=site.meeting_dir),
                             mounts=spoiling(site, how) if how else "true")
    report = json.loads(run([*launcher, built("sdp"), "doctor", "--json"], check=False).stdout)
    [finding] = [each for each in report["findings"] if each["subject"] == "meeting_dir"]
    assert finding["verdict"] in verdict and words in finding["text"]
    assert site.entries() == []


def test_a_directory_that_comes_later_is_used(site):
    site.meeting_dir.rmdir()
    link = Link(site.tenant(), site.tenant())
    assert link.reasons_on_tcp() == ["meeting_dir_missing"] * 2
    site.directory("meeting")
    link.offload()


def test_a_long_path_works(site):
    site.meeting_dir = site.directory("long" * 50)
    Link(site.tenant(), site.tenant()).offload()


def test_junk_is_left_alone_and_stale_entries_go(site):
    outside = site.directory("outside")
    for number in range(3000):
        (site.meeting_dir / f"libsdp-1-{number}-0").touch()
    (site.meeting_dir / "libsdp-link").symlink_to(outside / "socket")
    (site.meeting_dir / "libsdp-folder").mkdir()
    os.mkfifo(site.meeting_dir / "libsdp-pipe")
    for path in (outside / "socket", site.meeting_dir / "another-program"):
        with socket.socket(socket.AF_UNIX) as dead:
            dead.bind(str(path))
    junk = sorted(site.folder.rglob("*"))
    for number in range(300):
        with socket.socket(socket.AF_UNIX) as dead:
            dead.bind(str(site.meeting_dir / f"libsdp-1-{number}-1"))
    server, client = site.tenant(), site.tenant()
    wait_until(lambda: Link(server, client).offload() and sorted(site.folder.rglob("*")) == junk,
               "the sweeps", seconds=20)


def waiting_server(site, client):
    """Returns a link whose server waits in the directory, and its entry."""
    link = Link(site.tenant(settings=AT_ONCE), client)
    [entry] = site.entries()
    return link, entry


@pytest.mark.parametrize("kind", ["symbolic_link", "hard_link", "pipe", "file"])
def test_junk_under_the_very_name_leads_nowhere(site, kind):
    link, entry = waiting_server(site, site.tenant())
    with socket.socket(socket.AF_UNIX) as outside:
        target = site.folder / "outside"
        outside.bind(str(target))
        outside.listen()
        outside.setblocking(False)
        entry.unlink()
        {"symbolic_link": lambda: entry.symlink_to(target), "pipe": lambda: os.mkfifo(entry),
         "hard_link": lambda: os.link(target, entry), "file": entry.touch}[kind]()
        link.talk(300)
        with pytest.raises(BlockingIOError):
            outside.accept()


def test_killed_containers_do_not_fill_it(site):
    container, client = site.container(), site.tenant(library=False)
    for _ in range(4):
        server = site.tenant(container, settings=AT_ONCE)
        server.do(f"listener = listen_at({PORT})")
        client.do(f"every = [dial({container.address!r}, {PORT}) for _ in range(5)]")
        server.do("every = [listener.accept()[0] for _ in range(5)]")
        server.kill()
        assert len(site.entries()) == 5
    Link(site.tenant(), site.tenant()).offload()
    assert site.entries() == []


def test_a_reader_of_the_directory_gets_nothing(site):
    link, entry = waiting_server(site, site.tenant(library=False))
    reader = site.tenant(library=False, mounts=spoiling(site, "denied"))
    reader.do(f"line = call_at({str(entry)!r}, with_ticket=False)")
    link.talk(5)
    assert reader.do("descriptors_from(line)") == []


def test_a_member_sees_only_that_socket_through_the_probe(site):
    link, entry = waiting_server(site, site.tenant(library=False))
    member = site.tenant(library=False)
    member.do(f"line = call_at({str(entry)!r}, with_ticket=True)")
    link.talk(5)
    member.do("_, ringer, probe = descriptors_from(line); probe = socket.socket(fileno=probe)")
    local = (link.server.container.address, PORT)
    ours = link.client.do("s.getsockname()")
    link.client.do(f"second = dial(*{local})")
    another = link.client.do("second.getsockname()")
    assert member.do(f"shown_by(probe, {local}, {ours})")
    assert not member.do(f"shown_by(probe, {local}, {another})")
    assert not member.do(f"shown_by(probe, {local}, {ours}, DUMP)")
    detach = "probe.setsockopt(socket.SOL_SOCKET, 27, 0)"  # SO_DETACH_FILTER
    assert member.do(f"error_of(lambda: {detach})") == "PermissionError"
    assert member.do("error_of(lambda: socket.socket(fileno=ringer).bind('\\0taken'))")
