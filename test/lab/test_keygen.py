"""sdp keygen. These need no guest."""
import re
import subprocess

from support.build import built, settings_env


def keygen(home, *arguments):
    return subprocess.run([built("sdp"), "keygen", *arguments], capture_output=True, text=True,
                          env={**settings_env(), "XDG_CONFIG_HOME": str(home)}, timeout=30)


def test_a_key_is_private_and_replaced_only_on_request(tmp_path):
    path = tmp_path / "new/libsdp.key"
    assert str(path) in keygen(path.parent).stdout
    first = path.read_text()
    assert re.fullmatch(r"[0-9a-f]{64}\n", first) and path.stat().st_mode & 0o777 == 0o600
    again = keygen(path.parent)
    assert again.returncode == 1 and "--force" in again.stderr and path.read_text() == first
    assert keygen(path.parent, "--force").returncode == 0 and path.read_text() != first
    assert list(path.parent.iterdir()) == [path]


def test_a_bad_place_is_named(tmp_path):
    assert "No such file" in keygen(tmp_path, tmp_path / "missing/key").stderr
    assert "not an ordinary file" in keygen(tmp_path, "--force", tmp_path).stderr
