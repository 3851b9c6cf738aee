"""Hosts of a test's own: namespaces on one bridge, which has no way to this machine's network."""

import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

LIFETIME = 1200  # seconds, should the test itself be killed
NAMESPACES = ["--net", "--mount", "--uts"]


@dataclass(frozen=True)
class Host:
    """It shares this machine's files, but for the folder `local`, which it has to itself."""

    name: str
    address: str
    pid: int
    local: Path

    def prefix(self, folder=None):
        """Return what to put before a command, for it to run on the host."""
        enter = ["nsenter", f"--target={self.pid}", "--user", "--preserve-credentials", *NAMESPACES]
        own = [f"{name}={self.local}" for name in ("HOME", "TMPDIR", "XDG_CACHE_HOME")]
        return [*enter, "env", f"--chdir={folder or self.local}", *own]

    def run(self, script):
        subprocess.run([*self.prefix(), "sh", "-ec", script], check=True)

    @property
    def disk(self):
        """The way from outside into the host's `local`."""
        return Path(f"/proc/{self.pid}/root{self.local}")


@contextmanager
def own_hosts(folder, *names):
    (local := folder / "local").mkdir()
    hosts = []
    with ExitStack() as stack:
        for number, name in enumerate(names, 1):
            if hosts:
                user = ["nsenter", f"--target={hosts[0].pid}", "--user", "--preserve-credentials"]
                argv = [*user, "unshare", *NAMESPACES]
            else:
                argv = ["unshare", "--user", "--map-root-user", *NAMESPACES]
            setup = f"mount -t tmpfs none {local}; hostname {name}; ip link set lo up"
            script = f"{setup}; echo; exec sleep {LIFETIME}"
            holder = subprocess.Popen([*argv, "sh", "-ec", script], stdout=subprocess.PIPE)
            stack.enter_context(holder)
            stack.callback(holder.kill)
            assert holder.stdout.readline(), "namespaces cannot be made here"
            hosts.append(host := Host(name, f"192.0.2.{number}", holder.pid, local))
            if number == 1:
                host.run("ip link add eth0 type bridge")
            else:
                pair = f"ip link add to{number} type veth peer name eth0 netns {host.pid}"
                hosts[0].run(f"{pair}; ip link set to{number} master eth0 up")
            host.run(f"ip address add {host.address}/24 dev eth0; ip link set eth0 up")
        yield hosts
