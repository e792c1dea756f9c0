"""Hand every packet sent into the tun device "delay" back to the router later. Arguments: delay and jitter in ms."""

import heapq
import os
import random
import select
import sys
import time

from . import tun

MAX_HELD = 1 << 16


def hold(device: int, delay: float, jitter: float) -> None:
    held: list[tuple[float, bytes]] = []
    while True:
        while held and held[0][0] <= time.monotonic():
            os.write(device, heapq.heappop(held)[1])
        timeout = max(0, held[0][0] - time.monotonic()) if held else None
        if select.select([device], [], [], timeout)[0]:
            packet = os.read(device, tun.MAX_PACKET)
            if len(held) < MAX_HELD:
                heapq.heappush(held, (time.monotonic() + delay + jitter * random.random(), packet))


if __name__ == "__main__":
    tun.serve("delay", lambda device: hold(device, float(sys.argv[1]) / 1e3, float(sys.argv[2]) / 1e3))
