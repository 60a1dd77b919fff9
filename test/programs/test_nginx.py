"""nginx: forked workers, edge-triggered epoll, sendfile and proxying."""
import filecmp
import re
import signal
import subprocess
from pathlib import Path

import pytest

from programs.stage import MIB, installed, outside_tcp
from support.processes import wait_until

FILES, PROXY = 8080, 8081
CONFIGURATION = """
daemon off;
worker_processes 3;
pid nginx.pid;
events {{}}
http {{
    access_log off;
    client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    sendfile on;
    tcp_nopush on;
    keepalive_requests 1000000;
    upstream files {{ server 127.0.0.1:{files}; keepalive 16; }}
    server {{
        listen 127.0.0.1:{files};
        root .;
        location = /generation {{ return 200 "{generation}"; }}
    }}
    server {{
        listen 127.0.0.1:{proxy};
        location / {{
            proxy_pass http://files;
            proxy_http_version 1.1;
            proxy_set_header Connection "";
        }}
    }}
}}
"""
# wrk does not look at what it receives unless a script does.
CHECK_BODIES = """
local expected = io.open("page", "rb"):read("*a")
function response(status, headers, body)
    if status ~= 200 or body ~= expected then print("wrong response", status, #body) end
end
"""
PAGE_SIZE = 100_000


def configure(stage, generation):
    stage.write("nginx.conf", CONFIGURATION.format(files=FILES, proxy=PROXY, generation=generation))


def nginx_command(stage):
    return [installed("nginx"), "-p", stage.folder, "-c", "nginx.conf", "-e", "error.log"]


@pytest.fixture
def nginx(stage):
    configure(stage, "first")
    stage.random_file("page", PAGE_SIZE)
    stage.write("check.lua", CHECK_BODIES)
    yield stage.serve(PROXY, *nginx_command(stage))
    assert (stage.folder / "error.log").read_text().count("[alert]") == 0


def workers(nginx):
    return set(Path(f"/proc/{nginx.pid}/task/{nginx.pid}/children").read_text().split())


def start_load(stage, port):
    return stage.start("wrk", "-t2", "-c8", "-d100", "--timeout=100", "--script=check.lua",
                       f"http://127.0.0.1:{port}/page", stdout=subprocess.PIPE, text=True)


def end_load(load):
    """Returns wrk's report and its count of responses."""
    load.send_signal(signal.SIGINT)
    report = load.communicate()[0]
    assert load.returncode == 0 and "wrong response" not in report, report
    return report, int(re.search(r"(\d+) requests in", report)[1])


def wait_for_traffic(stage, load, port):
    def carried():
        return [outside_tcp(end["received"]) for end in stage.connections(port)
                if end["pid"] == load.pid and end["offloaded"]]

    wait_until(lambda: len(counts := carried()) == 8 and sum(counts) > 400 * MIB,
               "all of wrk's connections to carry traffic over SDP")


@pytest.mark.parametrize("port", [FILES, PROXY], ids=["sendfile", "proxy"])
def test_curl_fetches_a_large_file(stage, nginx, port):
    original = stage.random_file("large", 96 * MIB)
    stage.run("curl", "-sSf", "--noproxy", "*", "-o", "copy", f"http://127.0.0.1:{port}/large")
    assert filecmp.cmp(original, stage.folder / "copy", shallow=False)
    stage.assert_left_tcp(96 * MIB * (2 if port == PROXY else 1))


@pytest.mark.parametrize("port", [FILES, PROXY], ids=["sendfile", "proxy"])
def test_wrk(stage, nginx, port):
    load = start_load(stage, port)
    wait_for_traffic(stage, load, port)
    report, responses = end_load(load)
    assert "Socket errors" not in report
    stage.assert_left_tcp(responses * PAGE_SIZE * (2 if port == PROXY else 1))


def test_reload_under_load(stage, nginx):
    load = start_load(stage, FILES)
    wait_for_traffic(stage, load, FILES)
    old = workers(nginx)
    configure(stage, "second")
    stage.run(*nginx_command(stage), "-s", "reload")
    wait_until(lambda: not old & workers(nginx), "the old workers to end")
    assert stage.run("curl", "-sSf", "--noproxy", "*",
                     f"http://127.0.0.1:{PROXY}/generation") == "second"
    wait_for_traffic(stage, load, FILES)
    report, responses = end_load(load)
    # As on TCP, an old worker may close a connection just as its next request sets out.
    errors = re.search(r"Socket errors: (.*)", report)
    assert not errors or sum(map(int, re.findall(r"\d+", errors[1]))) <= 8, report
    stage.assert_left_tcp(responses * PAGE_SIZE)
