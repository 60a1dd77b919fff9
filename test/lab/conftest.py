"""Boots two guests for each provider, once, and lends them to every test here."""
import os
import sys
import warnings

import pytest

from lab.hosts import Hosts, shell
from support.build import ROOT

sys.path.append(str(ROOT / "lab"))
from guests import PROVIDERS, boot  # noqa: E402
from kernel import LabError, cached_kernel  # noqa: E402


@pytest.fixture(scope="session")
def lab_kernel():
    try:
        cached_kernel()
    except LabError as error:
        message = f"THE RDMA LAB CANNOT BE BUILT, SO RDMA IS NOT TESTED: {error}"
        if os.environ.get("CI"):
            pytest.fail(message)
        warnings.warn(message)
        pytest.skip(message)


@pytest.fixture(scope="package", params=PROVIDERS)
def booted(request, lab_kernel):
    with boot(request.param, 2) as guests:
        # On iWARP, a port that one test has left in TIME_WAIT would keep another's on TCP.
        for guest in guests:
            shell(guest, "echo 0 >/proc/sys/net/ipv4/tcp_max_tw_buckets")
        yield Hosts(guests)


@pytest.fixture
def hosts(booted, request):
    if (booted.provider != PROVIDERS[0] and os.environ.get("SDP_LAB_BRIEFLY")
            and request.node.get_closest_marker("above_the_fabric")):
        pytest.skip("the first provider has run it; ./dev test test/lab runs it on each")
    yield booted
    booted.end_jobs()
