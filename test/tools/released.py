"""The names that a build offers its users, found by asking its own programs.

To keep a release's names and files: SDP_BUILD=ITS_BUILD python3 -m tools.released FOLDER, in test/.
"""
import json
import re
import sys
from pathlib import Path

from support.build import built, plain_env, settings_env
from support.processes import Processes, run
from tools.ends import End, Pair, sdp, sdp_json

BRIEF = ("-l", 0.01, "--warmup", 0.01)


def commands(*words):
    """Yields each command under `words`, with its help."""
    text = run([built(words[0]), *words[1:], "--help"]).stdout
    yield words, text
    listed = re.split("subcommands:", text, flags=re.IGNORECASE)[1:]
    for name in re.findall(r"^  (\w+) ", "".join(listed), re.MULTILINE):
        yield from commands(*words, name)


def flags(text):
    """A letter stays with its long name, so that it cannot pass to another option."""
    for letter, name in re.findall(r"^ {1,12}(?:(-\w), *)?(--[-\w]+)", text, re.MULTILINE):
        yield from {name, f"{letter} {name}".strip()}


def fields(value, path=""):
    """Each field's path and type. A null may be anything."""
    if isinstance(value, dict):
        for name, inner in value.items():
            yield f"{path}.{name}"
            yield from fields(inner, f"{path}.{name}")
    elif isinstance(value, list):
        for inner in value:
            yield from fields(inner, path + "[]")
    elif value is not None:
        yield f"{path}: " + {str: "text", bool: "boolean"}.get(type(value), "number")


def series(text):
    for metric, labels in re.findall(r"^(\w+)\{(.*)\} ", text, re.MULTILINE):
        yield from (f"{metric} {label}" for label in re.findall(r'(\w+)="', labels))


def sweep(prefix):
    run([built("sdpperf"), "compare", "--sizes", 64, "--modes", "tcp,bcopy", *BRIEF, "--save",
         prefix], settings_env() | {"PATH": "/nonexistent"})
    return Path(f"{prefix}.json"), Path(f"{prefix}.csv")


def names(processes, config_file):
    """Lists of names, by where they appear."""
    found = {" ".join(words): flags(text)
             for program in ("sdp", "sdpperf") for words, text in commands(program)}
    config = sdp_json("config", "show", config_file, env=plain_env())
    found["settings"] = [each["name"] for each in config["settings"]]
    found["variables"] = [each["variable"] for each in config["settings"]]
    found["sdp config show --json"] = fields(config)
    found["sdp config explain --json"] = fields(sdp_json(
        "config", "explain", "-c", config_file, "redis-server", "server", "0.0.0.0:6379"))
    # The order is that of their numbers, which a process's record table holds.
    reasons = sdp_json("stat", "--reasons")["reasons"]
    found["reasons"] = [f"{number:02} {code}" for number, code in enumerate(reasons, 1)]

    pair = Pair(End(processes), End(processes)).offload()
    pair.client.do("s.close()")
    Pair(pair.server, pair.client).offload()
    found["sdp stat --json"] = fields(sdp_json("stat", "-i", 0.01, "--pid", pair.client.pid))
    found["sdp stat --prometheus"] = series(
        sdp("stat", "--prometheus", "--pid", pair.client.pid).stdout)
    found["sdp doctor --json"] = fields(sdp_json("doctor", check=False))
    found["sdpperf --json"] = fields(json.loads(run(
        [built("sdpperf"), "--json", "-t", "TCP_RR", "--mode", "bcopy", "--server-mode", "tcp",
         *BRIEF], settings_env()).stdout))
    return {place: sorted(set(each)) for place, each in found.items()}


def keep(folder):
    config_file = folder / "libsdp.conf"
    with Processes() as processes:
        kept = {"names": names(processes, config_file), "libsdp.conf": meaning_of(config_file)}
    for name, value in kept.items():
        (folder / f"{name}.json").write_text(json.dumps(value, indent=1) + "\n")
    sdp("keygen", "--force", folder / "test-only.key")
    sweep(folder / "sweep")


def meaning_of(config_file):
    shown = sdp_json("config", "show", config_file, env=plain_env())
    return {"settings": {each["name"]: each["value"] for each in shown["settings"]},
            "rules": shown["rules"]}


if __name__ == "__main__":
    keep(Path(sys.argv[1]).resolve())
