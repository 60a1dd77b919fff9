"""Real Go servers, with their default settings. Other builds of them can be put first on PATH."""
import subprocess
import sys

from go.toolchain import HERE, ONLY_X86_64
from programs.stage import Stage, installed
from support.build import built
from support.ports import is_listening
from support.processes import wait_until

pytestmark = ONLY_X86_64

PORT = 8080


def serve(stage, name, *arguments, ports=(PORT,)):
    stage.serve(PORT, "env", f"HOME={stage.folder}", built("sdp"), "run", "--go=yes",
                installed(name), *arguments, stdout=subprocess.DEVNULL)
    wait_until(lambda: all(is_listening(port, stage.network.pid) for port in ports), "its ports")


def check_load(stage, kind, *arguments, hops=1):
    payload = hops * int(stage.run(sys.executable, HERE / "clients.py", kind, PORT, *arguments))
    share = 1 - stage.network.loopback_bytes() / payload
    print(f"{share:.1%} of {payload} bytes off TCP")
    assert share >= 0.9


def test_caddy_proxies_its_own_files():
    with Stage() as stage:
        page = stage.random_file("page", 32 << 10)
        settings = stage.write("Caddyfile", f"""
{{
    admin off
}}
http://:{PORT + 1} {{
    file_server
}}
http://:{PORT} {{
    reverse_proxy 127.0.0.1:{PORT + 1}
}}""")
        serve(stage, "caddy", "run", "--config", settings, ports=(PORT, PORT + 1))
        check_load(stage, "pages", page, hops=2)


def test_etcd():
    with Stage() as stage:
        url = f"http://127.0.0.1:{PORT}"
        serve(stage, "etcd", "--listen-client-urls", url, "--advertise-client-urls", url)
        check_load(stage, "etcd")


def test_nats():
    with Stage() as stage:
        serve(stage, "nats-server", "--addr=127.0.0.1", f"--port={PORT}")
        check_load(stage, "nats")
