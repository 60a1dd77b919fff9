"""A network namespace whose loopback device carries only one test's traffic."""
import os
import shlex
import subprocess
from pathlib import Path

# The holder runs a command for each line. Only it keeps an ordinary user's capabilities in there.
HOLDER = """PATH=$PATH:/usr/sbin:/sbin; ip link set lo up && echo ready &&
            while read -r line; do (eval "$line") </dev/null >&2; echo $?; done"""


class NetworkNamespace:
    """Lives as long as `processes`. An ordinary user needs unprivileged user namespaces."""

    def __init__(self, processes, within=None):
        """`within` is a namespace that may then move devices into this one."""
        self.as_user = os.geteuid() != 0
        user = ["--map-current-user", "--keep-caps"] if self.as_user else []
        command = ["unshare", "--net", *user, "sh", "-c", HOLDER]
        self._holder = processes.start(within.command(command) if within else command,
                                       stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        if self._holder.stdout.readline() != b"ready\n":
            raise PermissionError("cannot make a network namespace: run as root, or allow "
                                  "unprivileged user namespaces")
        self.pid = self._holder.pid

    def command(self, words, env=None):
        """The command that runs `words` inside. Only `words` gets the preload of `env`."""
        user = ["--user", "--preserve-credentials"] if self.as_user else []
        variables = [f"{name}={value}" for name, value in (env or {}).items()
                     if name == "LD_PRELOAD" or name.startswith(("LIBSDP_", "SDP_"))]
        return ["nsenter", f"--target={self.pid}", "--net", *user,
                "env", *variables, *words]

    def administer(self, script):
        """Runs a line of shell inside, with the right to change the network."""
        self._holder.stdin.write(script.replace("\n", " ").encode() + b"\n")
        self._holder.stdin.flush()
        assert self._holder.stdout.readline() == b"0\n", f"failed: {script[:500]}"

    def sysctl(self, **values):
        """Sets those of net.ipv4, of which each namespace has its own."""
        for name, value in values.items():
            self.administer(f"echo {value} >/proc/sys/net/ipv4/{name}")

    def load_rules(self, rules):
        """Takes nftables commands, each ended by a semicolon."""
        self.administer(f"nft {shlex.quote(rules)}")

    def loopback_bytes(self):
        for line in Path(f"/proc/{self.pid}/net/dev").read_text().splitlines():
            device, _, counters = line.partition(":")
            if device.strip() == "lo":
                return int(counters.split()[0])
        raise LookupError("the namespace has no loopback device")

    def counter(self, protocol, name):
        """One of the kernel's SNMP counters, such as ("Tcp", "ActiveOpens")."""
        rows = [line.split() for line in Path(f"/proc/{self.pid}/net/snmp").read_text().splitlines()
                if line.startswith(f"{protocol}:")]
        return int(dict(zip(*rows))[name])
