"""Each libc function that takes a descriptor has been decided on, and the exports follow suit."""
from support.build import ROOT, built
from support.processes import run

CHECK = ROOT / "scripts/check-decisions"


def test_the_decisions_hold():
    run([CHECK, built("libsdp.so")])


def test_the_check_notices_what_is_left_out(tmp_path):
    text = (ROOT / "preload/decisions.txt").read_text()
    for name in ("__send", "copy_file_range"):
        text = text.replace(f" {name}\n", "\n").replace(f" {name} ", " ")
    (tmp_path / "decisions").write_text(text)
    result = run([CHECK, built("libsdp.so"), tmp_path / "decisions"], check=False)
    assert result.returncode == 1
    assert {"__send: exported or listed as interposed, but not both", "__send: undecided",
            "copy_file_range: undecided"} <= set(result.stdout.splitlines())
