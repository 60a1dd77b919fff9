"""`sdp doctor` finds what is wrong, and says what to do."""
import json

import pytest

from support.build import built, settings_env
from support.ports import free_port, wait_for_listener
from support.processes import run
from tools.ends import refusing


def doctor(*words, launcher=(), **settings):
    result = run([*launcher, built("sdp"), "doctor", "--json", *words], settings_env(**settings),
                 check=False)
    report = json.loads(result.stdout)
    assert report["healthy"] == (result.returncode == 0)
    assert all(each["remedy"] for each in report["findings"] if each["verdict"] != "ok")
    return {each["subject"]: f"{each['verdict']}: {each['text']}"
            for each in reversed(report["findings"])}


def test_a_sound_host_offloads():
    findings = doctor()
    assert findings["connection"].startswith("ok: offloaded to shm")
    assert not any(text.startswith("failure") for text in findings.values())


def test_a_named_peer_is_tried(processes):
    port = free_port()
    assert doctor("--peer", "127.0.0.1", "--port", port)["connection"].startswith("failure")
    server = processes.start([built("sdpperf"), "server", "-p", port], settings_env())
    wait_for_listener(server, port)
    assert doctor("--peer", "127.0.0.1", "--port", port)["connection"].startswith("ok")


def test_a_bad_setting_is_a_failure():
    findings = doctor(fabric="wifi")
    assert findings["config"].startswith("failure: LIBSDP_FABRIC")
    assert "config_error" in findings["connection"]


@pytest.mark.parametrize("call, subject, text", [
    ("process_vm_readv", "zero copy", "warning: a seccomp filter"),
    ("memfd_create", "shared memory", "failure: cannot make")])
def test_a_seccomp_filter_is_noticed(call, subject, text):
    assert doctor(launcher=refusing(call))[subject].startswith(text)


def test_an_unusable_key_is_noticed(tmp_path):
    run([built("sdp"), "keygen"], {**settings_env(), "XDG_CONFIG_HOME": str(tmp_path)})
    key = tmp_path / "libsdp.key"
    assert doctor(key_file=key)["key"].startswith("ok")
    key.write_text(key.read_text()[1:])
    assert "does not hold a key" in doctor(key_file=key)["key"]
    key.chmod(0o644)
    assert "open to other users" in doctor(key_file=key)["key"]
