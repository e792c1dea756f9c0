"""Runs many clients through one examples/page_server.c, and kills one of them in mid-transfer.

  page_server.py PROGRAM [--clients N] [--no-memory-check]

Every step waits for the event that it needs, so a busy machine only makes the test slower.
"""

import argparse
import os
import random
import re
import signal
import statistics
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path

PAGE = 64 << 10
POOL_PAGES = 256
CHUNK_PAGES = 32
CLIENTS_AT_ONCE = 4
# The clients come in this many rounds, and the server's memory is measured after each.
ROUNDS = 6
# It only turns a hang into a failure.
TIME_LIMIT = 900


class Test:
    def __init__(self, program: Path, stack: ExitStack) -> None:
        self.program, self.stack = program, stack
        self.pool = random.Random(1).randbytes(POOL_PAGES * PAGE)
        file = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "pool"
        file.write_bytes(self.pool)
        self.server = self.start("serve", file)
        self.address = self.server.stdout.readline().decode().strip()
        assert self.address.startswith("127.0.0.1:"), self.address

    def start(self, *arguments: object) -> subprocess.Popen:
        command = [self.program, *map(str, arguments)]
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        self.stack.callback(process.kill)
        return process

    def pages(self, first: int, count: int) -> bytes:
        return self.pool[first * PAGE : (first + count) * PAGE]

    def fetch(self, first: int, count: int) -> subprocess.CompletedProcess:
        command = [self.program, "fetch", self.address, str(first), str(count)]
        return subprocess.run(command, capture_output=True, check=False, timeout=TIME_LIMIT)

    def run_client(self, number: int) -> None:
        first, count = number * 7 % (POOL_PAGES - 2), 1 + number // ROUNDS % 2
        client = self.fetch(first, count)
        assert client.returncode == 0, f"client {number}: {client.stderr.decode()}"
        assert client.stdout == self.pages(first, count), f"client {number} got wrong pages"

    def run_clients(self, numbers: range) -> None:
        with ThreadPoolExecutor(CLIENTS_AT_ONCE) as threads:
            list(threads.map(self.run_client, numbers))

    def start_stalled_client(self, count: int) -> subprocess.Popen:
        """A client that has its first chunk, and cannot ask for the second until its output is read."""
        client = self.start("fetch", self.address, 0, count)
        assert client.stdout.read(PAGE) == self.pages(0, 1)
        return client

    def await_undelivered(self, end: int) -> re.Match:
        """The server's complaint about the transfer that was to end at page `end`."""
        for line in self.server.stderr:
            if found := re.match(rf"pages (\d+) to {end} were not delivered: (.*)", line.decode()):
                return found
        raise AssertionError("the server has died")

    def heap_and_stack(self) -> int:
        """The server's resident bytes, without the pool and the program, which are files."""
        rollup = Path(f"/proc/{self.server.pid}/smaps_rollup").read_text()
        return int(re.search(r"Anonymous: +(\d+) kB", rollup)[1]) << 10


def kill_one_among(test: Test, numbers: range) -> None:
    # No other client's range ends at this page, since theirs end before the pool does.
    victim, bystander = test.start_stalled_client(POOL_PAGES), test.start_stalled_client(4 * CHUNK_PAGES)
    with ThreadPoolExecutor(1) as thread:
        others = thread.submit(test.run_clients, numbers)
        victim.kill()
        assert victim.wait() == -signal.SIGKILL
        complaint = test.await_undelivered(POOL_PAGES)
        others.result()
    # The server had sent at most the first chunk. The victim is peer 1, after the client that was refused.
    assert int(complaint[1]) <= CHUNK_PAGES and complaint[2].startswith("peer 1 "), complaint[0]
    print(f"A client was killed after its first page, and the server said: {complaint[0]}")

    assert bystander.poll() is None, "the transfer that spans the death has ended too early"
    assert bystander.stdout.read() == test.pages(1, 4 * CHUNK_PAGES - 1)
    assert bystander.wait() == 0, bystander.stderr.read()


def check_flat(sizes: list[int]) -> None:
    """A buffer may be touched for the first time in any one round, but a leak shows in all of them."""
    print("The server's resident KiB after each round:", *(size >> 10 for size in sizes))
    assert statistics.median(after - before for before, after in pairwise(sizes)) <= 4096
    assert sizes[-1] - sizes[0] <= 1 << 20


def on_time_limit(*_: object) -> None:
    raise TimeoutError(f"the test has not ended after {TIME_LIMIT} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("program", type=lambda path: Path(path).resolve())
    parser.add_argument("--clients", type=int, default=3000)
    parser.add_argument("--no-memory-check", action="store_true", help="for an allocator that delays reuse")
    args = parser.parse_args()
    os.environ["UET_IFNAME"] = "127.0.0.1/32"
    signal.signal(signal.SIGALRM, on_time_limit)
    signal.alarm(TIME_LIMIT)

    with ExitStack() as stack:
        test = Test(args.program, stack)
        refused = test.fetch(POOL_PAGES - 1, 2)
        assert refused.returncode == 1 and b"refused" in refused.stderr, refused

        kill_one_among(test, range(0, args.clients, ROUNDS))
        sizes = [test.heap_and_stack()]
        for first in range(1, ROUNDS):
            test.run_clients(range(first, args.clients, ROUNDS))
            sizes.append(test.heap_and_stack())
        if not args.no_memory_check:
            check_flat(sizes)

        test.server.terminate()
        summary = test.server.stdout.read().decode()
        assert test.server.wait() == 0, test.server.stderr.read().decode()
        assert int(summary.split()[0]) == args.clients + 3, summary
        print(summary, end="")


if __name__ == "__main__":
    main()
