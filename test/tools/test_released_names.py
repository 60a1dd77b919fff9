"""Each release in releases/ keeps its names, and its files still open. Names may be added."""
import json
import shutil
from pathlib import Path

import pytest

from support.build import ROOT, built, settings_env
from support.processes import run
from tools import released
from tools.ends import sdp, sdp_json

pytestmark = pytest.mark.parametrize(
    "release", sorted(Path(__file__).with_name("releases").iterdir()), ids=lambda path: path.name)


def load(path):
    return json.loads(path.read_text())


def test_no_name_is_lost(processes, release):
    now = released.names(processes, release / "libsdp.conf")
    for place, names in load(release / "names.json").items():
        assert names and set(names) - set(now[place]) == set(), place


def test_its_configuration_means_the_same(release):
    assert sdp("config", "check", release / "libsdp.conf").stderr == ""
    then, now = load(release / "libsdp.conf.json"), released.meaning_of(release / "libsdp.conf")
    assert then["settings"].items() <= now["settings"].items()
    for old, new in zip(then["rules"], now["rules"], strict=True):
        assert old.items() <= new.items()


def test_its_key_is_taken(release, tmp_path):
    key = Path(shutil.copy(release / "test-only.key", tmp_path))
    key.chmod(0o600)
    assert run([built("read_key"), key]).stdout == key.read_text()
    findings = sdp_json("doctor", env=settings_env(key_file=key), check=False)["findings"]
    assert [each["verdict"] for each in findings if each["subject"] == "key"] == ["ok"]


def test_a_sweep_is_saved_in_its_forms(release, tmp_path):
    as_json, as_csv = released.sweep(tmp_path / "sweep")
    then, now = ({name for name in released.fields(load(path)) if ".fallback" not in name}
                 for path in (release / "sweep.json", as_json))
    assert then - now == set()
    then, now = (path.read_text().splitlines()[0] for path in (release / "sweep.csv", as_csv))
    assert (now + ",").startswith(then + ",")


def test_its_saved_benchmark_opens(release):
    shown = run([ROOT / "scripts/bench", "--load", release / "bench.json"]).stdout
    assert load(release / "bench.json")["setting"] in shown and "round trip" in shown.lower()
