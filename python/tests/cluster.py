"""Ranks as programs on the hosts of a testbed."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

TESTBED = Path(__file__).parents[2] / "tools/testbed"
PROGRAM = os.environ.get("UET_TEST_PROGRAM")
needs_testbed = pytest.mark.skipif(
    not PROGRAM, reason="needs root, the testbed's tools, Prometheus, and UET_TEST_PROGRAM, the path of uet"
)


class Cluster:
    def __init__(self):
        self.testbed, self.processes = [TESTBED, "--prefix", f"py{os.getpid()}"], []

    def run(self, *words):
        words = " ".join(words[:1]).split() + list(words[1:])
        return subprocess.check_output([*self.testbed, *words], text=True, timeout=120)

    def spawn(self, host, command, **settings):
        environment = {"PATH": os.environ["PATH"], "OMP_NUM_THREADS": "1", **settings}
        process = subprocess.Popen(
            [*self.testbed, "exec", f"h{host}", *command],
            env={name: str(value) for name, value in environment.items() if value is not None},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.processes.append(process)
        return process

    def start(self, hosts, program, **settings):
        """A rank on each of `hosts`. The program is Python's text, or the arguments of uet."""
        command = [sys.executable, "-u", "-c", program] if isinstance(program, str) else [PROGRAM, *program]
        group = {"WORLD_SIZE": len(hosts), "MASTER_ADDR": "198.18.0.1", "MASTER_PORT": 29500}
        return [self.spawn(host, command, **group | settings, RANK=rank) for rank, host in enumerate(hosts)]

    def get(self, host, url):
        code = "import sys, urllib.request as u; print(u.build_opener(u.ProxyHandler({})).open(sys.argv[1]).read().decode())"
        return json.loads(self.run(f"exec h{host}", sys.executable, "-c", code, url))

    def watch_spine(self, spine):
        """Returns a function that gives the source ports of host 0 whose packets have come to this spine."""
        ports = "set ports { type inet_service; flags dynamic; }"
        rule = "type filter hook prerouting priority 0; ip saddr 198.18.0.1 add @ports { udp sport }"
        self.run(f"exec s{spine} nft", f"table ip watch {{ {ports}; chain watch {{ {rule}; }}; }}")
        return lambda: numbers(
            self.run(f"exec s{spine} nft list set ip watch ports").partition("elements")[2]
        )

    def close(self):
        for process in self.processes:
            process.kill()
            process.communicate()
        self.run("down")


def numbers(text):
    return set(map(int, re.findall(r"\d+", text)))


def finish(ranks, status=0):
    """Each rank's output and log."""
    ends = [rank.communicate(timeout=120) for rank in ranks]
    assert [rank.returncode for rank in ranks] == [status] * len(ranks), ends
    return ends
