"""Every scenario prints the same transcript under the library as on kernel TCP."""
import os

import pytest

from support.build import MODES, library_env
from support.scenarios import on_kernel, scenario_tags, transcript


def cases():
    for name, tags in scenario_tags().items():
        if "helper" in tags:
            continue
        needs_root = pytest.mark.skipif("root" in tags and os.geteuid() != 0,
                                        reason="needs root, to change user or root folder")
        for mode in MODES if "modes" in tags else ["auto"]:
            yield pytest.param(name, mode, id=f"{name}-{mode}", marks=needs_root)


@pytest.mark.parametrize("name, mode", cases())
def test_same_as_tcp(name, mode):
    assert transcript(name, library_env(mode=mode, offload_after=0)) == on_kernel(name)
