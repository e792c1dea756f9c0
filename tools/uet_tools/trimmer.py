"""Trim every IPv4 packet sent into the tun device "trim" and hand it back to the router.

Ends when the device is deleted.
"""

import contextlib
import fcntl
import os
import struct

TUNSETIFF, IFF_TUN_NO_PI = 0x400454CA, 0x1001
IP_HEADER, KEPT, DSCP_TRIMMED = 20, 64, 12


def trimmed(packet: bytes) -> bytearray:
    out = bytearray(packet[: IP_HEADER + KEPT])
    out[1] = DSCP_TRIMMED << 2 | out[1] & 3
    out[2:4] = len(out).to_bytes(2, "big")
    out[10:12] = bytes(2)
    total = sum(struct.unpack("!10H", out[:IP_HEADER]))
    while total >> 16:
        total = (total & 0xFFFF) + (total >> 16)
    out[10:12] = (total ^ 0xFFFF).to_bytes(2, "big")
    return out


tun = os.open("/dev/net/tun", os.O_RDWR)
fcntl.ioctl(tun, TUNSETIFF, struct.pack("16sH", b"trim", IFF_TUN_NO_PI))
if os.fork() == 0:  # the caller goes on once the device is attached
    os.setsid()
    with contextlib.suppress(OSError):  # spinning ranks must not hold the headers back
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
    with contextlib.suppress(OSError):
        while True:
            os.write(tun, trimmed(os.read(tun, 1 << 16)))
