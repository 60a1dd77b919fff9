"""Builds the Go programs. SDP_GO names another `go` than the one on PATH."""
import functools
import os
import platform
from pathlib import Path

import pytest

from programs.stage import installed
from support.build import BUILD, plain_env
from support.processes import run

HERE = Path(__file__).parent
ONLY_X86_64 = pytest.mark.skipif(platform.machine() != "x86_64", reason="go/ is for x86-64")

# Whether each has cgo, and its flags.
KINDS = {
    "static": (False, ["-ldflags=-s -w"]),
    "pie": (False, ["-buildmode=pie"]),
    "cgo": (True, []),
    "cgo_pie_lld": (True, ["-buildmode=pie", "-ldflags=-s -w -extldflags=-fuse-ld=lld"]),
    "cgo_plugins": (True, ["-tags=plugins", "-ldflags=-s -w"]),
    "cgo_static": (True, ["-ldflags=-s -w -extldflags=-static"]),
}


@functools.cache
def build(kind, folder="program"):
    """Go's cache is in the build folder, so only the first run compiles its library."""
    cgo, flags = KINDS[kind]
    output = BUILD / "go-tests" / f"{folder}-{kind}"
    env = plain_env(CGO_ENABLED=int(cgo), CC="cc", GOPROXY="off", GOTOOLCHAIN="local",
                    GOFLAGS="-buildvcs=false", GOPATH=output.parent / "path",
                    GOCACHE=output.parent / "cache")
    run([os.environ.get("SDP_GO") or installed("go"), "build", *flags, "-o", output], env,
        cwd=HERE / folder)
    return output
