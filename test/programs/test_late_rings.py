"""A ring that is made behind libc's back, on an offloaded socket, never reorders its bytes."""
import json
import shutil
import sys

import pytest

from programs.stage import HERE, Stage
from support.own_ring import build_own_ring

WHOLE = "one two three"


@pytest.fixture(scope="module")
def plugin(tmp_path_factory):
    return build_own_ring(tmp_path_factory.mktemp("rings"))


def outcome(plugin, loading, reader, library=True):
    with Stage(library) as stage:
        copy = shutil.copy(plugin, stage.folder)
        seen = json.loads(
            stage.run(sys.executable, "-B", HERE / "late_ring.py", copy, loading, reader))
    print(seen)
    assert not library or seen["before"]["sent_by_sdp"] > 0
    return seen


@pytest.mark.parametrize("loading, reader", [
    ("early", "stopped"), ("late", "stopped"), ("deleted", "stopped"), ("early", "ring")])
def test_bytes_that_are_not_read_at_once_go_by_tcp(plugin, loading, reader):
    usual = outcome(plugin, loading, reader, library=False)
    seen = outcome(plugin, loading, reader)
    assert (seen["got"], seen["was_reset"]) == (usual["got"], usual["was_reset"]) == (WHOLE, False)
    assert seen["after"]["reason"] == "unsupported_call"


@pytest.mark.parametrize("loading, reader", [("early", "running"), ("aside", "stopped")])
def test_otherwise_the_reader_gets_the_stream_or_a_reset(plugin, loading, reader):
    for _ in range(10):
        seen = outcome(plugin, loading, reader)
        assert seen["got"] == WHOLE or (seen["was_reset"] and WHOLE.startswith(seen["got"]))
