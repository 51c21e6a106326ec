"""Simulated hosts on a private network: each has its own network, mount and PID namespaces.

Nothing is added to the machine's own network. A host's first process reads a pipe from the test, so the
host, with all its processes, devices and firewall rules, ends with the test even if the test is killed.
"""

import os
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.execution.servers import TIMEOUT_SECONDS

_UNSHARE = ["unshare", "--net", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]
_SUBNET_PREFIX = "10.77.0"


def find_missing_requirement():
    """Return why hosts cannot be simulated on this machine, or ""."""
    for program in "unshare", "nsenter", "ip", "nft":
        if not shutil.which(program):
            return f"needs {program}; install util-linux, iproute2 and nftables"
    script = "ip link add bridge type bridge && ip link add type veth && nft add table inet faults"
    probe = subprocess.run([*_UNSHARE, "sh", "-c", script], capture_output=True, text=True)
    return f"cannot create network namespaces: {probe.stderr.strip()}" if probe.returncode else ""


class Host:
    """A host whose `temporary_directory` is a private file system, and its working directory."""

    def __init__(self, name, address, directory, environment):
        self.name = name
        self.address = address
        self.log_path = directory / f"{name}.log"
        self.temporary_directory = directory / "tmp"
        self.temporary_directory.mkdir(exist_ok=True)
        self.environment = environment | {"TMPDIR": str(self.temporary_directory)}
        self._processes = []
        script = 'mount -t tmpfs none "$0" && ip link set lo up && echo ready && exec cat'
        self._init = subprocess.Popen(
            [*_UNSHARE, "sh", "-c", script, self.temporary_directory],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self.pid = self._init.pid
        assert self._init.stdout.readline() == b"ready\n"

    def start(self, *command, stdout=None, **environment):
        """Start `command` on this host. Its output goes to `log_path`, unless `stdout` is given."""
        namespaces = f"/proc/{self.pid}/ns"
        enter = [
            f"--net={namespaces}/net",
            f"--mount={namespaces}/mnt",
            f"--pid={namespaces}/pid_for_children",
        ]
        with self.log_path.open("a") as log_file:
            process = subprocess.Popen(
                ["nsenter", *enter, "env", "-C", self.temporary_directory, *map(str, command)],
                env=self.environment | environment,
                stdin=subprocess.DEVNULL,
                stdout=stdout or log_file,
                stderr=log_file,
                text=True,
            )
        self._processes.append(process)
        return process

    def wait_for_output(self, process, timeout=TIMEOUT_SECONDS):
        """Assert that `process`, whose `stdout` is a pipe, succeeds, and return its output."""
        output, _ = process.communicate(timeout=timeout)
        assert process.returncode == 0, self.read_log()
        return output

    def run(self, *command):
        return self.wait_for_output(self.start(*command, stdout=subprocess.PIPE))

    def read_log(self):
        return self.log_path.read_text()

    def drop_packets(self, percentage):
        """Drop this share of the packets that the host sends to, and receives from, other hosts."""
        condition = f"numgen random mod 100 < {percentage}" if percentage < 100 else ""
        self.run(
            "nft",
            f"""flush ruleset; table inet faults {{
                chain inbound {{ type filter hook prerouting priority 0; iifname eth0 {condition} drop; }}
                chain outbound {{ type filter hook postrouting priority 0; oifname eth0 {condition} drop; }}
            }}""",
        )

    def power_off(self):
        """End the first process, upon which the kernel sends SIGKILL to all others on the host."""
        self._init.stdin.close()
        for process in *self._processes, self._init:
            process.wait(TIMEOUT_SECONDS)
            if process.stdout:
                process.stdout.close()


@contextmanager
def create_network(names, directory, **environment):
    """Yield a `Host` by name, each connected to one bridge, which is in a namespace of its own."""
    inherited = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = inherited | {"PATH": search_path} | environment
    with ExitStack() as exit_stack:

        def create_host(name, address):
            host = Host(name, address, directory, environment)
            exit_stack.callback(host.power_off)
            return host

        switch = create_host("switch", None)
        switch.run("sh", "-c", "ip link add bridge type bridge && ip link set bridge up")
        hosts = {}
        for number, name in enumerate(names):
            host = hosts[name] = create_host(name, get_address(number))
            # This enters only the network namespace, because `host.pid` is a PID of the test's namespace.
            add_link = f"ip link add port{number} type veth peer name eth0 netns {host.pid}"
            subprocess.run(["nsenter", f"--net=/proc/{switch.pid}/ns/net", *add_link.split()], check=True)
            switch.run("ip", "link", "set", f"port{number}", "master", "bridge", "up")
            host.run("sh", "-c", f"ip address add {host.address}/24 dev eth0 && ip link set eth0 up")
        yield hosts


def get_address(index):
    """Return the address of the host that `create_network` creates for `names[index]`."""
    return f"{_SUBNET_PREFIX}.{index + 1}"
