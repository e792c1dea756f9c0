"""Forming a group through PyTorch's store."""

import os
import secrets
import socket
import time
from ipaddress import ip_address
from pathlib import Path
from typing import Any

import torch.distributed as dist

from .. import _native
from .._errors import Error
from .group import ProcessGroupUet

_INTERFACE_SETTINGS = ("UET_IFNAME", "UET_PLANES", "NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME")


def create(options: Any) -> ProcessGroupUet:
    world = dist.group.WORLD
    if isinstance(world, ProcessGroupUet) and options.global_ranks_in_group:
        group = world.native.subgroup(options.global_ranks_in_group)
    else:
        group = _join(options.store, options.group_rank, options.group_size, options.timeout.total_seconds())
    return ProcessGroupUet(group, options.timeout)


def _join(store: Any, rank: int, size: int, seconds: float) -> _native.Group:
    prefix = _choose_prefix(store, size, seconds) if rank == 0 else _learn_prefix(store, rank)

    def exchange(name: str, ours: bytes) -> list[bytes]:
        store.set(f"{prefix}/{name}/{rank}", ours)
        return [store.get(f"{prefix}/{name}/{other}") for other in range(size)]

    settings = {"UET_TIMEOUT": str(min(max(seconds, 10), 1e6))}
    is_one_host = len(set(exchange("host", _host()))) == 1
    if not any(os.environ.get(name) for name in _INTERFACE_SETTINGS):
        settings["UET_IFNAME"] = "127.0.0.1/32" if is_one_host else _route_to_master()
    candidate = _native.Candidate(settings, True)
    return candidate.join(rank, exchange("ticket", candidate.ticket))


def _choose_prefix(store: Any, size: int, seconds: float) -> str:
    """A fresh one, as the store may hold the keys of earlier attempts, of any size and cut short anywhere."""
    prefix, deadline = f"uet/{secrets.token_hex(8)}", time.monotonic() + seconds
    for rank in range(1, size):
        while not store.check([f"{prefix}/host/{rank}"]):
            if time.monotonic() > deadline:
                raise Error(
                    "rendezvous", f"rank {rank} did not join in {seconds:g} s: check that it is running"
                )
            store.set(f"uet/welcome/{store.get(f'uet/hello/{rank}').decode()}", prefix)
            time.sleep(0.002)
    return prefix


def _learn_prefix(store: Any, rank: int) -> str:
    store.set(f"uet/hello/{rank}", nonce := secrets.token_hex(8))
    return str(store.get(f"uet/welcome/{nonce}").decode())


def _host() -> bytes:
    """The same for processes that share a loopback interface."""
    return Path("/proc/sys/kernel/random/boot_id").read_bytes() + os.readlink(b"/proc/self/ns/net")


def _route_to_master() -> str:
    """Our address on it as a CIDR block, or nothing if it is loopback or unknown."""
    try:
        family, kind, _, _, master = socket.getaddrinfo(os.environ["MASTER_ADDR"], 1, type=socket.SOCK_DGRAM)[
            0
        ]
        with socket.socket(family, kind) as unused:
            unused.connect(master)
            ours = ip_address(unused.getsockname()[0])
    except (KeyError, OSError):
        return ""
    return "" if ours.is_loopback else f"{ours}/{ours.max_prefixlen}"
