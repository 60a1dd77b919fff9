"""Where the configuration comes from, and what `sdp config` says of it."""
import os

import pytest

from support.build import plain_env, settings_env
from tools.ends import HOSTILE_NAME, assert_plain_text, sdp, sdp_json


def origins(report):
    return {each["name"]: (each["value"], each["origin"]) for each in report["settings"]}


def test_the_file_is_looked_for_in_order(tmp_path):
    home, xdg, named = tmp_path / ".config/libsdp.conf", tmp_path / "libsdp.conf", tmp_path / "x"
    home.parent.mkdir()
    env = plain_env(HOME=tmp_path, XDG_CONFIG_HOME="")
    for path, variables in ((home, {}), (xdg, {"XDG_CONFIG_HOME": str(tmp_path)}),
                            (named, {"LIBSDP_CONFIG_FILE": str(named)})):
        path.write_text("")
        env.update(variables)
        assert sdp_json("config", env=env)["file"] == str(path)


def test_the_environment_beats_a_rule_which_beats_the_file(tmp_path):
    file = tmp_path / "conf"
    file.write_text("set mode bcopy\nset spin_us 1\nset fabric shm\n"
                    "use both client redis* 10.0.0.0/8:6379 mode=srcavail spin_us=2\n")
    env = settings_env(config_file=file, spin_us=3)
    matched = sdp_json("config", "explain", "/bin/redis-cli", "client", "10.1.1.1:6379", env=env)
    assert matched["rule"]["line"] == 4
    assert origins(matched)["fabric"] == ("shm", f"{file}:3")
    assert origins(matched)["mode"] == ("srcavail", f"{file}:4")
    assert origins(matched)["spin_us"] == ("3", "LIBSDP_SPIN_US")
    assert origins(matched)["shared_copy"] == ("yes", "default")
    other = sdp_json("config", "explain", "redis-cli", "client", "[::1]:6379", env=env)
    assert (other["rule"], origins(other)["mode"]) == (None, ("bcopy", f"{file}:1"))


@pytest.mark.parametrize("variable", ["SIMPLE_LIBSDP", "ALWAYS_USE_SDP"])
def test_ofeds_variables_stand_in_for_the_file(variable):
    env = {**settings_env(config_file="/no/such/file"), variable: "0"}
    report = sdp_json("config", "explain", "x", "server", "0.0.0.0:80", env=env)
    assert (report["family"], origins(report)["offload_after"]) == ("sdp", ("0", variable))


def test_a_file_that_cannot_serve_is_refused_with_the_cause(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "largest").write_text("#" * (1 << 20))
    (tmp_path / "larger").write_text("#" * (1 << 20) + "\n")
    (tmp_path / "wide").write_text("set mode bcopy\n", encoding="utf-16")
    assert "no errors" in sdp("config", "check", tmp_path / "largest").stdout
    for name, cause in {"pipe": "not a regular file", "larger": "1 MiB", "wide": "UTF-16",
                        ".": "Is a directory", "absent": "No such file"}.items():
        result = sdp("config", "check", tmp_path / name, check=False)
        assert result.returncode == 1 and cause in result.stderr


def test_likely_slips_get_a_warning(tmp_path):
    (tmp_path / "conf").write_text("use both server * *:*\nuse tcp server sshd *:22\n")
    printed = sdp("config", "check", tmp_path / "conf", env=settings_env(mdoe="bcopy")).stderr
    assert "did you mean LIBSDP_MODE?" in printed
    assert "conf:2: line 1 matches first" in printed


def test_hostile_names_stay_text(tmp_path):
    file = tmp_path / HOSTILE_NAME
    file.write_text("use tcp server \x1b[2J\u009b* *:*\n")
    for words in (["show"], ["show", "--json"], ["check"],
                  ["explain", "\x1b2J", "server", "127.0.0.1:1"]):
        assert_plain_text(sdp("config", *words, "--config", file).stdout)
