"""sdp tune: the thresholds that it picks, and the care that it takes of the file."""
import json
import re
import shutil

import pytest

from support.build import built, plain_env, settings_env
from support.processes import run

SIZES = [4096 << shift for shift in range(5)]  # 4K to 64K
FROM_16K = [0.5, 0.9, 1.3, 1.5, 2]
FROM_64K = [0.5, 0.5, 0.5, 0.5, 2]


@pytest.fixture
def tune(tmp_path_factory):
    """Runs sdp beside a scripted sdpperf, whose rates are multiples of BCopy's."""
    folder = tmp_path_factory.mktemp("bin")
    sdp = shutil.copy(built("sdp"), folder)
    (folder / "sdpperf").write_text('#!/bin/sh\nenv >"$0.env"\ncat "$0.json"\n')
    (folder / "sdpperf").chmod(0o755)

    def call(*arguments, srcavail=FROM_16K, sinkavail=FROM_64K, env=None, check=True):
        curves = {"bcopy": [1] * len(SIZES), "srcavail": srcavail, "sinkavail": sinkavail}
        (folder / "sdpperf.json").write_text(json.dumps({"results": [
            {"spec": {"client_mode": mode, "send_bytes": size},
             "bytes_per_second": 1e9 * (gain or 9),
             "fallback": None if gain else {"reason": "ptrace_denied", "remedy": "Allow it."}}
            for mode, gains in curves.items() for size, gain in zip(SIZES, gains)]}))
        return run([sdp, "tune", *arguments], env or plain_env(), check=check)

    call.measured_with = folder / "sdpperf.env"
    return call


@pytest.fixture
def config(tmp_path):
    return tmp_path / "libsdp.conf"


def test_it_measures_each_mode_and_writes_a_valid_file(config, tmp_path):
    rules = "use tcp server * *:*\nuse tcp client * *:*\n"
    config.write_text(rules)
    run([built("sdp"), "tune", "--sizes", "256K,1M", "--length", 0.1, "--rounds", 1,
         "--save", tmp_path / "sweep"], settings_env(config_file=config))
    assert re.fullmatch("set srcavail_threshold (256K|1M|auto)\n"
                        "set sinkavail_threshold (256K|1M|auto)\n",
                        config.read_text().removeprefix(rules))
    results = json.loads((tmp_path / "sweep.json").read_text())["results"]
    assert len(results) == 6
    for result in results:
        assert result["carried"][result["spec"]["client_mode"]] > result["bytes"] / 2, result
    assert (tmp_path / "sweep.csv").exists() and (tmp_path / "sweep.png").exists()


@pytest.mark.parametrize("gains, threshold", [
    pytest.param([2, 2, 2, 2, 2], "4K", id="always ahead"),
    pytest.param(FROM_16K, "16K", id="crosses over"),
    pytest.param([0.5, 1.2, 0.6, 1.5, 1.5], "32K", id="a lucky point"),
    pytest.param([0.5, 1.5, 1.5, 0.95, 1.5], "8K", id="an unlucky point"),
    pytest.param([1.02] * 5, "auto", id="a tie"),
    pytest.param([0.5, 1.3, 0.7, 0.6, 0.6], "auto", id="behind where it matters"),
    pytest.param([None, None, None, 1.5, 1.5], "32K", id="fell back when small"),
])
def test_the_threshold_is_where_zero_copy_pays_from(tune, config, gains, threshold):
    tune("--file", config, srcavail=gains)
    assert config.read_text() == (f"set srcavail_threshold {threshold}\n"
                                  "set sinkavail_threshold 64K\n")


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_only_the_values_change(tune, config, end):
    lines = ["\ufeff# Grüße, 世界", "set srcavail_threshold 1M", "",
             "\tSET  SrcAvail-Threshold = {}  # set by hand", "# set sinkavail_threshold 1",
             "use both server redis* *:6379 srcavail_threshold=2M"]
    config.write_bytes(end.join(lines).format("512 KB").encode())
    output = tune("--file", config).stdout
    expected = end.join([*lines, "set sinkavail_threshold 64K", ""]).format("16K").encode()
    assert config.read_bytes() == expected
    assert re.search(r"srcavail_threshold +512K +16K\nsinkavail_threshold +auto +64K\n", output)
    assert "rules that keep their own srcavail_threshold: 1" in output
    tune("--file", config)
    assert config.read_bytes() == expected


def test_the_file_is_replaced_whole_behind_its_link(tune, config, tmp_path):
    config.write_text("# mine\n")
    config.chmod(0o640)
    link = tmp_path / "link.conf"
    link.symlink_to(config.name)
    with config.open() as earlier_reader:
        tune("--file", link)
        assert earlier_reader.read() == "# mine\n"
    assert link.is_symlink() and "16K" in config.read_text()
    assert config.stat().st_mode & 0o777 == 0o640
    assert sorted(tmp_path.iterdir()) == [config, link]


def test_it_changes_the_file_in_force_and_measures_with_its_settings(tune, config, tmp_path):
    config.write_text("set shared_copy no\n")
    env = plain_env(XDG_CONFIG_HOME=tmp_path, LIBSDP_SINKAVAIL_THRESHOLD="1M")
    assert "LIBSDP_SINKAVAIL_THRESHOLD in the environment overrides" in tune(env=env).stdout
    assert "set srcavail_threshold 16K" in config.read_text()
    assert "LIBSDP_SHARED_COPY=no" in tune.measured_with.read_text()


def test_a_missing_file_is_made_with_its_folder(tune, tmp_path):
    config = tmp_path / "new" / "libsdp.conf"
    tune(env=plain_env(LIBSDP_CONFIG_FILE=config))
    assert "set srcavail_threshold 16K" in config.read_text()


def test_a_dry_run_changes_nothing(tune, config):
    assert "16K" in tune("--file", config, "--dry-run").stdout
    assert not config.exists()


def test_a_mode_that_cannot_be_measured_changes_nothing(tune, config):
    failed = tune("--file", config, sinkavail=[None] * 5, check=False)
    assert failed.returncode == 1 and "ptrace_denied: Allow it." in failed.stderr
    assert not config.exists()


def test_a_bad_file_is_refused_before_measuring(tune, config):
    config.write_text("\nset mood auto\n")
    failed = tune("--file", config, check=False)
    assert failed.returncode == 1 and f"{config}:2:" in failed.stderr
    assert config.read_text() == "\nset mood auto\n" and not tune.measured_with.exists()


def test_a_folder_is_refused_before_measuring(tune, tmp_path):
    failed = tune("--file", tmp_path, check=False)
    assert failed.returncode == 1 and "directory" in failed.stderr
    assert not tune.measured_with.exists()


def test_a_file_is_not_grown_past_the_limit(tune, config):
    text = "#" * ((1 << 20) - 10)
    config.write_text(text)
    assert "limit of 1 MiB" in tune("--file", config, check=False).stderr
    assert config.read_text() == text


def test_a_failed_measurement_is_explained(config):
    failed = run([built("sdp"), "tune", "--file", config, "--sizes", "lots"], check=False)
    assert failed.returncode == 1 and "'lots' is not a size" in failed.stderr
    assert not config.exists()
