"""sdp systemd, on unit files. ./dev verify systemd tries its drop-ins under a real systemd."""
import re
import shutil
import tempfile
from pathlib import Path

import pytest

from support.build import ROOT, built, plain_env
from support.processes import run
from tools.ends import assert_plain_text

GROUPS = "@default\n  # comment\n  read\n\n@ipc\n  memfd_create\n  pipe2\n\n@wide\n  @ipc\n  tee\n"


@pytest.fixture(scope="module")
def prefix():
    """A copy of the programs that every user can reach, in /tmp."""
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        folder = Path(name)
        folder.chmod(0o755)
        for each in ("sdp", "libsdp.so"):
            shutil.copy(built(each), folder)
        (folder / "systemd-analyze").write_text(f"#!/bin/sh\nprintf '{GROUPS}'\n")
        (folder / "systemd-analyze").chmod(0o755)
        yield folder


@pytest.fixture
def ask(prefix, tmp_path):
    def drop_in(text, *words, files=(), check=True, path=prefix):
        for name, content in {"lib/a-b.service": text, **dict(files)}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text("[Service]\n" + content)
        env = plain_env(SYSTEMD_UNIT_PATH=f"{tmp_path}/etc:{tmp_path}/lib", PATH=path)
        done = run([prefix / "sdp", "systemd", *(words or ["a-b"])], env, check=check)
        assert_plain_text(done.stdout + done.stderr)
        return done.stdout if check else done
    return drop_in


def loosenings(text):
    """The settings after the preload. Each must have a comment above it."""
    lines = text.splitlines()
    start = lines.index("[Service]") + 2
    found = [(above, line) for above, line in zip(lines[start - 1:], lines[start:])
             if line and not line.startswith("#")]
    assert all(above.startswith("# ") for above, _ in found)
    return [line for _, line in found]


@pytest.mark.parametrize("unit, needs", [
    ("", ""),
    ("RestrictAddressFamilies=AF_INET AF_UNIX", "RestrictAddressFamilies=AF_NETLINK"),
    ("RestrictAddressFamilies=AF_INET\\\n#\n AF_LOCAL\r\nRestrictAddressFamilies=AF_NETLINK", ""),
    ("RestrictAddressFamilies=~AF_UNIX", "RestrictAddressFamilies=AF_UNIX"),
    ("RestrictAddressFamilies=AF_INET\nRestrictAddressFamilies=", ""),
    ("PrivateUsers = true", "PrivateUsers=no"),
    ("PrivateUsers=yes\nPrivateUsers=off", ""),
    ("[Install]\nPrivateUsers=yes", ""),
    ("NoExecPaths=/\nExecPaths=/usr/lib", "ExecPaths={0}/libsdp.so"),
    ("NoExecPaths=/\nExecPaths=/usr/lib '-{0}/'", ""),
    ("NoExecPaths={0}\nExecPaths=/tmp {0}x", "ExecPaths={0}/libsdp.so"),
    ("ProtectHome=yes", ""),
    ("PrivateTmp=yes\nNoExecPaths=/", "BindReadOnlyPaths={0}/libsdp.so:/run/libsdp.so"),
    ("SystemCallFilter=~@wide\nSystemCallFilter=pipe2", "SystemCallFilter=memfd_create tee"),
    ("SystemCallFilter=~ reboot tee:EPERM", "SystemCallFilter=tee"),
])
def test_it_loosens_only_what_is_in_the_way(ask, prefix, unit, needs):
    text = ask(unit.format(prefix))
    assert "|".join(loosenings(text)) == needs.format(prefix)
    seen = "/run" if "Bind" in needs else prefix
    assert f"\nEnvironment=LD_PRELOAD={seen}/libsdp.so\n" in text


def test_a_list_that_allows_gets_all_the_rest(ask):
    [line] = loosenings(ask("SystemCallFilter=@wide"))
    calls = set(line.partition("=")[2].split())
    assert "pidfd_open" in calls and not calls & {"read", "tee", "memfd_create"}


def test_it_knows_every_call_of_the_librarys(ask):
    """A filter may kill for one that it does not know."""
    # The library makes these only where the program has asked for them.
    passed_on = {"close_range", "io_uring_setup", "pidfd_getfd"}
    made = set()
    for layer in ("os", "config", "fabric", "sdp", "preload"):
        pattern = r"sys\(\s*SYS_(\w+)" if layer == "preload" else r"(?<!def |ine )SYS_(\w+)"
        for path in (ROOT / layer).rglob("*.[hc]*"):
            made |= set(re.findall(pattern, path.read_text()))
    [line] = loosenings(ask("SystemCallFilter=read"))
    assert made - passed_on - {"read", *line.partition("=")[2].split()} == set()


def test_same_user_keeps_private_users(ask):
    assert loosenings(ask("PrivateUsers=yes", "--same-user", "a-b.service")) == []


@pytest.mark.parametrize("folder", ["etc/a-b.service.d", "lib/a-.service.d", "etc/service.d",
                                    "etc/other.service.d"])
def test_drop_ins_count(ask, tmp_path, folder):
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/other.service").symlink_to("../lib/a-b.service")
    text = ask("", "other", files={f"{folder}/x.conf": "PrivateUsers=yes"})
    assert loosenings(text) == ["PrivateUsers=no"] and "/a-b.service.d/" in text


def test_an_instance_a_path_and_an_overridden_drop_in(ask, tmp_path):
    files = {"lib/t@.service": "PrivateUsers=yes", "lib/t@.service.d/x.conf": "PrivateUsers=no",
             "etc/t@1.service.d/x.conf": ""}
    assert loosenings(ask("", "t@1", files=files)) == ["PrivateUsers=no"]
    assert loosenings(ask("", "t@2")) == []
    assert loosenings(ask("PrivateUsers=1", tmp_path / "lib/a-b.service")) == ["PrivateUsers=no"]


def test_it_prints_the_same_once_its_drop_in_is_in_place(ask, tmp_path):
    first = ask("PrivateUsers=yes")
    (tmp_path / "etc/a-b.service.d").mkdir(parents=True)
    (tmp_path / "etc/a-b.service.d/zz-libsdp.conf").write_text(first)
    assert ask("PrivateUsers=yes") == first


def test_other_preloads_stay(ask, prefix, tmp_path):
    text = ask('Environment=A=1 "LD_PRELOAD=/x/a.so /old/libsdp.so:/b\x1b.so"\n'
               f"EnvironmentFile=-{tmp_path}/env\nEnvironmentFile=-/nonexistent",
               files={"env": "LD_PRELOAD=c.so"})
    assert f"\nEnvironment=LD_PRELOAD=/x/a.so:/b\\x1b.so:{prefix}/libsdp.so\n" in text
    assert "sets LD_PRELOAD, and overrides" in text.replace("\n# ", " ")


@pytest.mark.parametrize("source, flags, note", [
    ("", ["-static"], "is statically linked, so its connections stay on TCP"),
    ('[[gnu::section(".go.buildinfo"), gnu::used]] char mark = 1;', [], "sdp run --go yes'"),
    ("", [], "")])
def test_it_notes_a_program_that_the_preload_misses(ask, tmp_path, source, flags, note):
    program = tmp_path / "program"
    run(["c++", "-x", "c++", "-", "-o", program, *flags], input=source + "int main() {}")
    text = ask(f"ExecStart=/bin/true\nExecStart=\nExecStart=-!{program} -x").replace("\n# ", " ")
    assert note in text and (f"Note: {program} " in text) == bool(note)


@pytest.mark.parametrize("name, cause", [
    ("absent", "there is no unit 'absent.service'"), ("a-b.socket", "is not a service"),
    ("masked", "is masked"), ("a\x1b[2J", "there is no unit"), ("a-b", "systemd-analyze")])
def test_bad_input_is_refused_with_its_cause(ask, tmp_path, name, cause):
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/masked.service").symlink_to("/dev/null")
    failed = ask("SystemCallFilter=@wide", name, check=False, path="/nonexistent")
    assert (failed.returncode, failed.stdout) == (1, "") and cause in failed.stderr
