"""A process behind a router's tun device, for what the kernel cannot do to a packet."""

import contextlib
import fcntl
import os
import struct
from collections.abc import Callable

TUNSETIFF, IFF_TUN_NO_PI = 0x400454CA, 0x1001
MAX_PACKET = 1 << 16


def serve(device: str, loop: Callable[[int], None]) -> None:
    """Attaches to the device and returns. A child runs `loop` on its descriptor until the device is deleted."""
    tun = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(tun, TUNSETIFF, struct.pack("16sH", device.encode(), IFF_TUN_NO_PI))
    if os.fork() == 0:
        os.setsid()
        with contextlib.suppress(OSError):  # spinning ranks must not hold the packets back
            os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
        with contextlib.suppress(OSError):
            loop(tun)
