"""Time an 8 MiB AllReduce on the testbed while paths and planes fail and heal. Needs root.

  failover                       every case, from the project's root
  failover planes incast

Rates are bus bandwidth over that of the shaped links that still work.

Exit status: 0 every target met, 1 one missed or a run failed, 2 bad usage.
"""

import json
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any

from .command import add_program_flag, choose, find_program, new_parser, print_row
from .testbed import Testbed

SIZE = 8 << 20
LINK_MBIT = 250
STOCK_BUFFER = {"UET_RCVBUF": "212992"}
STAGE_SECONDS = 4

# What was measured, its value, and its lower and upper limits.
Row = tuple[str, float, float, float]


class Job:
    """Rank 0's lines of JSON, each with the time at which it came."""

    def __init__(self, testbed: Testbed, output: IO[str]) -> None:
        self.testbed = testbed
        self.lines: list[tuple[float, dict[str, Any]]] = []
        self.reader = threading.Thread(target=self.read, args=[output], daemon=True)
        self.reader.start()

    def read(self, output: IO[str]) -> None:
        for line in output:
            self.lines.append((time.monotonic(), json.loads(line)))

    def during(self, seconds: float, action: str = "") -> list[dict[str, Any]]:
        start = time.monotonic()
        if action:
            self.testbed.run(action)
        time.sleep(seconds)
        lines = [line for at, line in self.lines if at >= start]
        if not lines:
            sys.exit(f"failover: no call ended in {seconds} s after '{action}'")
        return lines


@contextmanager
def running(program: str, fabric: str, ranks: int, flags: str, settings: dict[str, str]) -> Iterator[Job]:
    command = [program, "bench", "--json", *flags.split()]
    with (
        Testbed("failover", fabric) as testbed,
        testbed.ranks(ranks, command, settings, subprocess.PIPE) as processes,
    ):
        assert processes[0].stdout
        yield Job(testbed, processes[0].stdout)


def rate(lines: list[dict[str, Any]], links: float) -> float:
    return SIZE * 8 / statistics.mean(float(line["mean_us"]) for line in lines) / (links * LINK_MBIT)


def slowest_ms(lines: list[dict[str, Any]]) -> float:
    return max(float(line["max_us"]) for line in lines) / 1000


# Every call is timed, so none is checked. The tests do that under the same faults.
ALLREDUCE = f"allreduce --sizes {SIZE} -n 3 -w 0 -c 0 -N 0 --pin"


def black_hole(program: str, fabric: str, settings: dict[str, str]) -> list[Row]:
    with running(program, fabric, 2, ALLREDUCE, settings) as job:
        job.during(1.5)
        healthy = job.during(STAGE_SECONDS)
        broken = job.during(STAGE_SECONDS, "fault blackhole 1")
        job.during(4, "fault heal")
        healed = job.during(2)
    # Every call is slower on three links than on four. The delay is what finding the dead one costs beyond that.
    usual_ms = statistics.median(float(line["median_us"]) for line in broken) / 1000
    return [
        ("healthy, of four links", rate(healthy, 4), 0.8, 1),
        ("one black-holed, of three", rate(broken, 3), 0.8, 1.1),
        ("slowest call's delay, ms", slowest_ms(broken) - usual_ms, -1000, 250),
        ("4 to 6 s after healing, of four", rate(healed, 4), 0.8, 1),
    ]


def steady(program: str, what: str, fault: str, links: float, settings: dict[str, str]) -> list[Row]:
    with running(program, "spines", 2, ALLREDUCE, settings) as job:
        job.during(1.5, fault)
        return [(what, rate(job.during(STAGE_SECONDS), links), 0.75, 1)]


def incast(program: str) -> list[Row]:
    with running(program, "lossy --hosts 8", 8, "incast --sizes 4M -n 20", STOCK_BUFFER) as job:
        job.reader.join(120)
    if not job.lines or not job.lines[0][1]["verified"]:
        sys.exit("failover: the incast gave no verified result")
    counters = job.lines[0][1]["counters"]
    return [
        ("7 senders, stock buffer: % resent", 100 * counters["retransmits"] / counters["data_packets"], 0, 1)
    ]


CASES: dict[str, Callable[[str], list[Row]]] = {
    "spines": lambda program: black_hole(program, "spines", {}),
    "planes": lambda program: black_hole(program, "planes", {"UET_PLANES": "plane"}),
    "slow": lambda program: steady(program, "one at a quarter, of 3.25", "fault slow 1 62", 3.25, {}),
    "stock": lambda program: steady(program, "stock buffer, of four", "", 4, STOCK_BUFFER),
    "incast": incast,
}


def main() -> int:
    parser = new_parser(__doc__)
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(CASES)} (all)")
    add_program_flag(parser)
    args = parser.parse_args()
    names, program = choose(parser, args.cases, CASES), find_program(parser, args.uet)
    missed = False
    for name in names:
        for what, value, low, high in CASES[name](program):
            met = low <= value <= high
            missed |= not met
            print_row(f"{name:8}{what:36}{value:8.2f}", met)
    return int(missed)
