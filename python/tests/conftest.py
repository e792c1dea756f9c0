import multiprocessing
import os
import signal
import socket
import time

import pytest
from cluster import Cluster

FORK = multiprocessing.get_context("fork")


def _rank(body, rank, environment):
    os.environ.update(environment, RANK=str(rank))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    body(rank)


@pytest.fixture
def unused_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture
def cluster():
    cluster = Cluster()
    yield cluster
    cluster.close()


@pytest.fixture
def ranks(unused_port):
    """Runs body(rank) in a process for each rank, and checks how each ended."""

    def run(size, body, statuses=None, **settings):
        group = dict(WORLD_SIZE=str(size), MASTER_ADDR="127.0.0.1", MASTER_PORT=str(unused_port), **settings)
        processes = [FORK.Process(target=_rank, args=(body, rank, group)) for rank in range(size)]
        for process in processes:
            process.start()
        deadline = time.monotonic() + 120
        for process in processes:
            process.join(max(0, deadline - time.monotonic()))
        ended = [process.exitcode for process in processes]
        for process in processes:
            process.kill()
        assert ended == (statuses or [0] * size)

    return run
