"""sdp doctor and ./dev cards, where there is a device."""
import json
import re
import signal

import pytest

from lab.hosts import UNPRIVILEGED, await_output, ports, shell
from support.build import built

pytestmark = pytest.mark.deadline(400)


def complaints(guest, prefix=""):
    report = json.loads(shell(guest, f"{prefix} {built('sdp')} doctor --json || :"))
    assert any(each["subject"] == "RDMA device" for each in report["findings"])
    return {each["subject"]: each["text"] for each in report["findings"]
            if each["verdict"] != "ok" and each["subject"].startswith("RDMA")}


def test_the_doctor_tries_the_device_and_tells_what_is_in_the_way(hosts):
    guest = hosts.server
    assert not complaints(guest)
    shell(guest, "chmod o-rw /dev/infiniband/uverbs*; cd /proc/sys/net; "
                 "cp core/wmem_max /tmp; echo 65536 >core/wmem_max; echo 0 >ipv4/tcp_timestamps")
    try:
        found = complaints(guest, f"{UNPRIVILEGED} env HOME=/")
    finally:
        shell(guest, "chmod a+rw /dev/infiniband/*; cd /proc/sys/net; "
                     "cp /tmp/wmem_max core; echo 1 >ipv4/tcp_timestamps")
    assert set(found) == {"RDMA window", "RDMA proof", "RDMA trial"}


def test_the_report_on_cards_has_perftests_figures_and_ours(hosts):
    if hosts.provider == "siw":
        pytest.skip("it has stalled there on a starved host; see docs/rdma.md")
    port, _, _ = (next(ports) for _ in range(3))
    cards = (f"SDP_BUILD={built('sdp').parent} exec /usr/bin/python3 -B bench/cards.py "
             f"--port {port} --round-trips 20 $LAB_ADDRESS")
    server = hosts.server.start(["sh", "-c", cards])
    await_output(server, "Serving")
    shell(hosts.server, f"until [ $(rdma resource show cm_id | grep -c LISTEN) = 2 ] && "
                        f"ss -Hltn | grep -q :{port}; do sleep 0.2; done")
    shell(hosts.client, f"{cards} $LAB_PEER --quick --seconds 0.5 --report $LAB_SHARED/report")
    server.kill(signal.SIGTERM)
    assert server.wait(60) == 130
    report = (hosts.client.shared / "report").read_text()
    print(report)
    for tool in ("ib_send_lat", "ib_read_bw"):
        figures = re.search(rf"\| {tool} +\| (\S+) +\| (\S+) [^|]*\| (\S+) ", report).groups()
        assert all(float(each) > 0 for each in figures)
    assert "Steps that failed: none" in report and "a queue pair can be made" in report
