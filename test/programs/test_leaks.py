"""Connections that offload and close leave nothing. SDP_LEAK_CONNECTIONS sets how many."""
import json
import os
import sys

import pytest

from programs.stage import HERE

CONNECTIONS = int(os.environ.get("SDP_LEAK_CONNECTIONS", 2000))
SECONDS = 100 + CONNECTIONS // 50
# The allocators' own slack. It does not grow with the run, so a long run finds the smallest leak.
SLACK = {"resident_kib": 512, "mappings": 2}


@pytest.mark.deadline(SECONDS + 10)
def test_descriptors_mappings_and_memory_stay_flat(stage):
    stage.settings["offload_after"] = 0
    output = stage.run(sys.executable, "-B", HERE / "churn.py", CONNECTIONS, seconds=SECONDS)
    print(output)
    client, server = map(json.loads, output.splitlines())
    for before, after in (client, server):
        assert after["segments"] == 0
        for name in before:
            assert after[name] <= before[name] + SLACK.get(name, 0), name
