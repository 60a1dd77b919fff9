"""Kills and stops either end. SDP_FAULT_RUNS sets the runs a mode, SDP_FAULT_SEED the first."""
import json
import os
import sys
from pathlib import Path

import pytest

from programs.stage import HERE
from support.build import MODES

RUNS = int(os.environ.get("SDP_FAULT_RUNS", 30))
FIRST_SEED = int(os.environ.get("SDP_FAULT_SEED", 0))
SECONDS = 100 + 2 * RUNS


@pytest.mark.deadline(SECONDS + 10)
@pytest.mark.parametrize("mode", MODES)
def test_no_byte_is_wrong_or_silently_missing(stage, mode):
    stage.settings.update(mode=mode, offload_after=0)
    first_seed = FIRST_SEED + MODES.index(mode) * RUNS
    outcomes = json.loads(stage.run(sys.executable, "-B", HERE / "faults.py", first_seed, RUNS,
                                    seconds=SECONDS))
    print(outcomes)
    assert outcomes.pop("offloaded") > 0
    assert sum(outcomes.values()) == RUNS
    assert "libsdp" not in Path(f"/proc/{stage.network.pid}/net/unix").read_text()
