"""The installed tree, the packages, the manuals and the completion."""
import os
import re
import shutil
from pathlib import Path

import pytest

from support.build import BUILD, ROOT, plain_env, settings_env
from support.ports import free_port, wait_for_listener
from support.processes import run
from tools.ends import sdp, sdp_json
from tools.released import commands


def assert_offloads_redis(processes, prefix, program="bin/sdp"):
    port, launch = free_port(), [prefix / program, "run"]
    server = processes.start([*launch, "redis-server", "--port", port, "--bind", "127.0.0.1",
                              "--save", "", "--loglevel", "warning"], settings_env())
    wait_for_listener(server, port)
    printed = run([*launch, "--summary", "redis-cli", "-p", port, "-r", 5000, "ping"],
                  settings_env())
    assert printed.stdout == "PONG\n" * 5000
    assert "1 of 1 connection offloaded" in printed.stderr
    with open(f"/proc/{server.pid}/maps") as maps:
        libraries = {line.split(maxsplit=5)[5] for line in maps if "libsdp.so" in line}
    assert [name.startswith(str(prefix)) for name in libraries] == [True]
    guest = Path(libraries.pop().strip()).with_name("libsdp-go.so")
    assert guest.exists() == (os.uname().machine == "x86_64")


def test_an_installed_tree_works_after_a_move(processes, tmp_path):
    run(["cmake", "--install", BUILD, "--prefix", tmp_path / "first"])
    prefix = shutil.move(tmp_path / "first", tmp_path / "second")
    assert_offloads_redis(processes, prefix)
    for page in ("sdp", "sdpperf", "libsdp.conf", "libsdp"):
        shown = run(["man", "--warnings", "-M", prefix / "share/man", page], plain_env(LC_ALL="C"))
        assert (shown.stdout.split("(")[0], shown.stderr) == (page.upper(), "")


def test_the_deb_holds_a_working_tree(processes, tmp_path):
    run(["cpack", "--config", BUILD / "CPackConfig.cmake", "-B", tmp_path])
    [package] = tmp_path.glob("*.deb")
    assert "libc6" in run(["dpkg-deb", "--field", package, "Depends"]).stdout
    run(["dpkg-deb", "--extract", package, tmp_path / "root"])
    assert_offloads_redis(processes, tmp_path / "root/usr")


def unpack_rpm(package, into):
    into.mkdir()
    run(["tar", "-xz", "-C", into], text=False,
        input=run(["rpm2archive", "-"], input=package.read_bytes(), text=False).stdout)
    return into / "usr"


def unpack_archive(package, into):
    into.mkdir()
    run(["tar", "-xf", package, "-C", into])
    [top] = into.iterdir()
    assert package.name == top.name + ".tar.gz"
    assert re.fullmatch(r"libsdp-\d+\.\d+\.\d+-linux-" + os.uname().machine, top.name)
    return top


def test_the_rpm_holds_a_working_tree(processes, tmp_path):
    run(["cpack", "--config", BUILD / "CPackConfig.cmake", "-G", "RPM", "-B", tmp_path])
    [package] = tmp_path.glob("*.rpm")
    query = ["rpm", "--dbpath", tmp_path / "database", "--query", "--package", package]
    assert "libc.so.6" in run([*query, "--requires"]).stdout
    owned = run([*query, "--list"]).stdout.split()
    assert [path for path in owned if "sdp" not in path] == []
    assert_offloads_redis(processes, unpack_rpm(package, tmp_path / "root"))


def test_the_archive_holds_a_working_tree(processes, tmp_path):
    run(["cpack", "--config", BUILD / "CPackConfig.cmake", "-G", "TGZ", "-B", tmp_path])
    [package] = tmp_path.glob("*.tar.gz")
    assert_offloads_redis(processes, unpack_archive(package, tmp_path / "root"))


def test_missing_dependencies_are_named_in_one_message(tmp_path):
    failed = run(["cmake", "-S", ROOT, "-B", tmp_path, "-DCMAKE_DISABLE_FIND_PACKAGE_fmt=ON",
                  "-DCMAKE_DISABLE_FIND_PACKAGE_librdmacm=ON"], check=False)
    assert failed.returncode != 0 and failed.stderr.count("CMake Error") == 1
    assert "fmt 8 or later (Debian: libfmt-dev; Fedora: fmt-devel)" in failed.stderr
    assert "librdmacm-dev" in failed.stderr and "Boost" not in failed.stderr


@pytest.mark.parametrize("rhel, compiler", [("", "gcc-c++"), ("9", "gcc-toolset-13-gcc-c++")])
def test_what_dnf_must_install_is_named(tmp_path, rhel, compiler):
    for program in "bash dirname sed sort awk xargs echo".split():
        (tmp_path / program).symlink_to(shutil.which(program))
    for program in ("dnf", "rpm"):
        (tmp_path / program).write_text(
            f'#!/bin/sh\n[ "$1" = --eval ] && echo {rhel} || [ "$4" = cmake ]\n')
        (tmp_path / program).chmod(0o755)
    advice = run([ROOT / "scripts/install-packages", "build"], {"PATH": str(tmp_path)}).stderr
    named = set(advice.splitlines()[0].partition("dnf install ")[2].split())
    assert {compiler, "fmt-devel", "rdma-core-devel"} <= named and "cmake" not in named
    assert ("EPEL" in advice) == bool(rhel)


def test_fedora_has_a_name_for_all_that_a_user_needs():
    def first_words(name):
        lines = (ROOT / f"packages/{name}.txt").read_text().splitlines()
        return {line.split()[0] for line in lines if line and not line.startswith("#")}

    for name in ("build", "demo", "package"):
        assert first_words(name) <= first_words("fedora")


def test_the_manuals_match_the_tables():
    assert run([ROOT / "scripts/update-docs", "--check"]).stderr == ""


def test_the_example_holds_the_defaults_and_valid_rules(tmp_path):
    example = (ROOT / "packaging/libsdp.conf").read_text()
    (tmp_path / "conf").write_text(re.sub(r"^#(?=set |use )", "", example, flags=re.MULTILINE))
    report = sdp_json("config", "show", tmp_path / "conf", env=plain_env())
    assert report["rules"]
    for setting in report["settings"]:
        assert setting["value"] == setting["default"] and setting["origin"] != "default"


@pytest.mark.parametrize("program", ["sdp", "sdpperf"])
def test_every_command_and_option_is_in_the_manual(program):
    manual = (ROOT / f"packaging/man/{program}.1").read_text().replace("\\-", "-")
    settings = {"--" + each["name"].replace("_", "-") for each in sdp_json("config")["settings"]}
    for words, text in commands(program):
        wanted = {words[-1], *re.findall(r"^ +(?:-\w, *)?(--[-\w]+)", text, re.M)} - settings
        assert {word for word in wanted if word not in manual} == set()


def test_every_command_tells_its_version():
    for words, _ in commands("sdp"):
        assert re.fullmatch(r"sdp \d+\.\d+\.\d+\n", sdp(*words[1:], "--version").stdout)


@pytest.mark.parametrize("line, offered", [
    ("sdp st", ["stat"]), ("sdp config ex", ["explain"]),
    ("sdp stat --pr", ["--program", "--prometheus"]),
    ("sdp run --mode s", ["srcavail", "sinkavail"]), ("sdp run --allow-ptrace y", ["yes"]),
    ("sdp run --mode auto redis-benchm", ["redis-benchmark"]), ("sdpperf comp", ["compare"])])
def test_completion(line, offered):
    script = f"""source {ROOT}/packaging/completion.bash; PATH={BUILD}:$PATH
        COMP_WORDS=({line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
        _sdp; echo "${{COMPREPLY[@]}}" """
    assert set(run(["bash", "-c", script]).stdout.split()) == set(offered)


def test_the_layer_check_refuses_an_include_from_above(tmp_path):
    for layer in ("os", "config", "fabric", "transfer", "sdp", "preload"):
        shutil.copytree(ROOT / layer, tmp_path / layer)
    (tmp_path / "sdp/socket/fine.h").write_text('#include "sdp/stream/stream.h"\n')
    run([ROOT / "scripts/check-layers", tmp_path])
    (tmp_path / "fabric/bad.h").write_text('#include "transfer/wire.h"\n')
    (tmp_path / "sdp/stream/worse.h").write_text('#include "sdp/socket/connection.h"\n')
    refused = run([ROOT / "scripts/check-layers", tmp_path], check=False).stdout
    assert "bad.h" in refused and "worse.h" in refused
