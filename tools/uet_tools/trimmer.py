"""Trim every IPv4 packet sent into the tun device "trim" and hand it back to the router."""

import os
import struct

from . import tun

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


def trim_all(device: int) -> None:
    while True:
        os.write(device, trimmed(os.read(device, tun.MAX_PACKET)))


if __name__ == "__main__":
    tun.serve("trim", trim_all)
