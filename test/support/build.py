"""Finds what was built, and makes the environments to run it in."""
import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("SDP_BUILD") or ROOT / "build").resolve()
FORCED_MODES = ("bcopy", "srcavail", "sinkavail")
MODES = ("auto",) + FORCED_MODES


def built(name):
    """The path of a build output, such as "sdp" or "libsdp.so"."""
    path = BUILD / name
    if not path.exists():
        raise FileNotFoundError(f"{path} is missing: run ./dev build, or set SDP_BUILD")
    return path


def plain_env(**variables):
    """This process's environment, without the library or any of its settings."""
    env = {name: value for name, value in os.environ.items()
           if name != "LD_PRELOAD" and not name.startswith("LIBSDP_")}
    env.update({name: str(value) for name, value in variables.items()})
    return env


def settings_env(**settings):
    """Settings but no preload, for `sdp run` and sdpperf: mode="bcopy" sets LIBSDP_MODE.

    The user's and the system's configuration files are kept out.
    """
    defaults = {"config_file": Path(__file__).with_name("empty.conf"), "allow_ptrace": "yes"}
    return plain_env(**{f"LIBSDP_{name.upper()}": value
                        for name, value in {**defaults, **settings}.items()})


def library_env(**settings):
    """As settings_env, with the library preloaded."""
    return {**settings_env(**settings), "LD_PRELOAD": str(built("libsdp.so"))}
