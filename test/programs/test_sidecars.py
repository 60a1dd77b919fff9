"""A connection that a rule diverts within one network namespace offloads, with no setting."""
import os

import pytest

from programs.tenants import PORT, Link
from support import nat

SERVICE = ("10.96.0.10", 80)
NO_DIRECTORY = {"meeting_dir": "none", "fabric": "shm"}
ORIGINAL_DESTINATION = "s.getsockopt(socket.SOL_IP, 80, 16).hex()"
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to change user")


@pytest.fixture
def pod(site):
    made = site.container()
    made.network.load_rules(nat.table(output=f"tcp dport 80 redirect to :{PORT}"))
    return made


def member(site, pod, **options):
    return site.tenant(pod, settings=NO_DIRECTORY, **options)


@needs_root
@pytest.mark.parametrize("users", [(None, None), (1337, None), (1337, 1000)], ids=str)
def test_a_redirected_connection_offloads_and_keeps_its_addresses(site, pod, users):
    seen = []
    for library in (False, True):
        sidecar, app = (member(site, pod, library=library, user=user) for user in users)
        link = Link(sidecar, app, *SERVICE)
        if library:
            link.offload().assert_carried_by_sdp()
        seen.append([sidecar.do(f"s.getsockname(), s.getpeername()[0], {ORIGINAL_DESTINATION}"),
                     app.do("s.getsockname()[0], s.getpeername()")])
        sidecar.kill()
    assert seen[0] == seen[1]


def test_a_sidecar_without_the_library_changes_nothing(site, pod):
    link = Link(member(site, pod, library=False), member(site, pod), *SERVICE)
    assert link.reasons_on_tcp() == [None, "remote_peer"]


def test_a_client_from_outside_says_rewritten(site, pod):
    pod.network.load_rules(nat.table(prerouting=f"tcp dport 80 redirect to :{PORT}"))
    link = Link(member(site, pod), member(site, site.container()), port=80)
    assert link.reasons_on_tcp() == ["rewritten", "remote_peer"]


@needs_root
@pytest.mark.parametrize("sidecars_user, offloads", [(1000, True), (1337, False)])
def test_another_users_word_alone_puts_no_byte_into_the_stream(site, pod, sidecars_user, offloads):
    """A client that never sends has no witness of its own."""
    link = Link(member(site, pod, user=sidecars_user), member(site, pod, user=1000), *SERVICE)
    link.client.begin("drain(s, 251 * 1000)")
    link.server.do("[(pour(s, 251), time.sleep(0.0002)) for _ in range(1000)]")
    assert link.client.result()[0] == 251 * 1000
    assert (link.client.state()["received_by_sdp"] > 0) == offloads
    link.offload()


@needs_root
def test_a_stranger_at_the_name_cannot_pass_its_own_connection_off(site, pod):
    """It has a socket whose peer is the client's very address, and says that this is the server."""
    server = site.tenant(library=False)
    app, stranger = member(site, pod, user=1000), member(site, pod, library=False, user=1337)
    server.do(f"listener = listen_at({PORT})")
    source, dialled = (pod.address, 20_000), (server.container.address, PORT)
    stranger.do(f"impostor = Impostor({source}, {dialled})")
    app.do(f"s = dial(*{dialled}, {source})")
    server.do("s = patient(listener.accept()[0])")
    server.begin("[exchange([s], False, 20) for _ in range(2)]")
    stranger.begin("impostor.answer()")
    app.do("exchange([s], True, 20)")
    stranger.result()
    app.do("exchange([s], True, 20)")
    server.result()
    assert stranger.do("impostor.segment_is_untouched()")
