"""Containers made of namespaces, on bridges and behind rules like those of Docker."""
import itertools

from support import nat
from support.namespace import NetworkNamespace


class Container:
    """A network namespace. Each program in it also gets PID, mount and IPC namespaces."""

    def __init__(self, network, address=None, address6=None):
        self.network, self.address, self.address6 = network, address, address6

    def launcher(self, env, own_users=False, own_pids=True, mounts="true"):
        """What to put before a command. Killing that process kills all that it has started."""
        flags = ["--mount", "--ipc"]
        if own_pids:
            flags += ["--pid", "--fork", "--kill-child", "--mount-proc"]
        if own_users or self.network.as_user:
            flags.append("--map-root-user")
        variables = [f"{name}={value}" for name, value in env.items()
                     if name == "LD_PRELOAD" or name.startswith("LIBSDP_")]
        # The first process of a PID namespace ignores most signals, so the shell stays.
        script = f'{mounts} && "$@"; exit $?' if own_pids else f'{mounts} && exec "$@"'
        return self.network.command(["unshare", *flags, "sh", "-c", script, "-",
                                     "env", *variables])


class Host(Container):
    """It routes between bridges, of which number N has 10.N.0.0/24 and fd00:N::/64."""

    def __init__(self, processes):
        super().__init__(NetworkNamespace(processes), "10.1.0.1", "fd00:1::1")
        self._processes, self._numbers, self._bridges = processes, itertools.count(2), set()
        self.network.sysctl(ip_forward=1)

    def container(self, bridge=1):
        if bridge not in self._bridges:
            self._bridges.add(bridge)
            self.network.administer(f"""
                ip link add name bridge{bridge} up type bridge &&
                ip address add 10.{bridge}.0.1/24 dev bridge{bridge}""")
        number = next(self._numbers)
        made = Container(NetworkNamespace(self._processes, within=self.network),
                         f"10.{bridge}.0.{number}", f"fd00:{bridge}::{number}")
        self.network.administer(f"""ip link add name to{number} master bridge{bridge} up
                                    type veth peer name eth0 netns {made.network.pid}""")
        made.network.administer(f"""
            ip address add {made.address}/24 dev eth0 &&
            ip address add {made.address6}/64 dev eth0 nodad &&
            ip link set eth0 up && ip route add default via 10.{bridge}.0.1""")
        return made

    def rewrite(self, **rules):
        """As nat.table."""
        self.network.load_rules(nat.table(**rules))
