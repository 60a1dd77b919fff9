"""The conformance suite, and the fabric's own rules, on each provider."""
import pytest

from lab.hosts import finish
from support.build import built

pytestmark = pytest.mark.deadline(600)


def test_conformance_and_verbs_rules(hosts):
    # Each guest connects to itself, so the two suites can run side by side.
    env = {"SDP_TEST_FABRIC": "verbs", "SDP_TEST_RUNS": "40"}
    jobs = [guest.start([str(built("unit_tests")), tag], env)
            for guest, tag in zip(hosts.guests, ("[conformance]", "[verbs]"))]
    conformance, rules = (finish(job, 500) for job in jobs)
    print(conformance, rules)
    assert "verbs: 40 runs" in conformance
    assert "of 10000 sends were signalled" in rules
