"""Runs every fuzz target briefly, from a fixed seed."""
import os
import subprocess

import pytest

from support.build import BUILD, ROOT, plain_env

TARGETS = sorted(path.stem for path in (ROOT / "test/fuzz").glob("*.cpp"))
RUNS = 5000
BUILD_SECONDS = 900


@pytest.fixture(scope="module")
def fuzzers():
    """./dev builds them, and runs each for a second from a seed of its own."""
    subprocess.run([ROOT / "dev", "fuzz", "1"], env=plain_env(SDP_BUILD=BUILD), check=True,
                   timeout=BUILD_SECONDS)
    return BUILD / "fuzz"


@pytest.mark.deadline(BUILD_SECONDS + 120)
@pytest.mark.parametrize("target", TARGETS)
def test_a_short_run_finds_nothing(fuzzers, target, tmp_path):
    first_inputs = ROOT / "test/fuzz" / target
    # Older sanitizer runtimes cannot start under newer kernels' wider address randomisation.
    launcher = ["setarch", "-R"] if subprocess.call(["setarch", "-R", "true"]) == 0 else []
    result = subprocess.run(
        [*launcher, fuzzers / f"fuzz_{target}", f"-seed={os.environ.get('SDP_TEST_SEED') or 1}",
         f"-runs={RUNS}", "-timeout=10", "-len_control=0", f"-artifact_prefix={fuzzers}/",
         tmp_path, *([first_inputs] if first_inputs.is_dir() else [])],
        env=plain_env(), capture_output=True, text=True, errors="replace", check=False)
    assert result.returncode == 0, result.stderr[-5000:]
    assert f"Done {RUNS} runs" in result.stderr
