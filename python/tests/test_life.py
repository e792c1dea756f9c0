"""Ranks that exit, and jobs that are suspended."""

import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import uet


@pytest.fixture
def programs(unused_port):
    """Starts a program for each rank."""
    started = []

    def start(size, code):
        group = {"WORLD_SIZE": str(size), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(unused_port)}
        for rank in range(size):
            environment = {**os.environ, **group, "RANK": str(rank)}
            command = [sys.executable, "-u", "-c", code]
            started.append(subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True))
        return started

    yield start
    for process in started:
        process.kill()
        process.wait()


def test_a_child_of_multiprocessing_may_end_straight_after_its_calls_though_packets_are_lost(ranks):
    kept = []

    def body(rank):
        kept.append(group := uet.Communicator())
        for value in range(100):
            group.broadcast(data := np.full(2048, value * (rank == 0)), 0)
            assert (data == value).all()

    ranks(2, body, UET_IMPAIR="loss=20%")


def test_a_rank_may_call_exit_with_an_underscore_straight_after_its_calls(ranks):
    def body(rank):
        group = uet.Communicator()
        time.sleep(0.5 * rank)
        for value in range(300):
            group.broadcast(data := np.full(2048, value * (rank == 0)), 0)
            assert (data == value).all()
        os._exit(0)

    ranks(3, body)


@pytest.mark.parametrize(
    "code",
    [
        """
import time, numpy as np, uet
group = uet.Communicator()
data = np.full(1 << 20, 1 - group.rank)
if group.rank == 0:
    request = group.send(data, 1, wait=False)
else:
    time.sleep(2)
    group.recv(data, 0)
print(data.sum())
""",
        """
import time, torch, torch.distributed as dist
dist.init_process_group("uet")
data = torch.full((1 << 20,), 1 - dist.get_rank())
if dist.get_rank() == 0:
    dist.isend(data, 1)
else:
    time.sleep(2)
    dist.recv(data, 0)
print(int(data.sum()))
""",
    ],
    ids=["numpy", "torch"],
)
def test_a_program_that_ends_waits_for_its_sends(programs, code):
    assert [rank.communicate(timeout=120)[0] for rank in programs(2, code)] == [f"{1 << 20}\n"] * 2


def test_a_pytorch_job_that_is_suspended_for_longer_than_its_timeout_goes_on(programs):
    code = """
import datetime, signal, time, torch, torch.distributed as dist
dist.init_process_group("uet")
group = dist.new_group(timeout=datetime.timedelta(seconds=4))
dist.barrier()
if dist.get_rank() == 1:
    woken = []
    signal.signal(signal.SIGCONT, lambda *_: woken.append(True))
    print("up")
    while not woken:
        time.sleep(0.01)
    time.sleep(0.5)
work = dist.all_reduce(data := torch.ones(1), group=group, async_op=True)
if dist.get_rank() == 0:
    print("up")
work.wait()
print(int(data))
"""
    ranks = programs(2, code)
    assert [rank.stdout.readline() for rank in ranks] == ["up\n"] * 2
    for number, pause in ((signal.SIGSTOP, 6), (signal.SIGCONT, 0)):
        for rank in ranks:
            rank.send_signal(number)
        time.sleep(pause)
    assert [rank.communicate(timeout=120)[0] for rank in ranks] == ["2\n"] * 2


def test_pytorchs_timeout_names_only_the_rank_that_is_stuck(programs):
    code = """
import datetime, sys, time, torch, torch.distributed as dist
dist.init_process_group("uet")
group = dist.new_group(timeout=datetime.timedelta(seconds=2))
dist.barrier()
try:
    if dist.get_rank() != 2:
        dist.all_reduce(torch.ones(1 << 20), group=group)
except RuntimeError as error:
    print(error)
dist.barrier()
"""
    errors = [rank.communicate(timeout=120)[0] for rank in programs(4, code)]
    assert ["waiting for ranks (rank 2): it has not entered" in error for error in errors] == [1, 1, 0, 1], (
        errors
    )


def test_an_exit_handler_from_before_the_import_may_still_use_the_group(programs):
    code = """
import atexit
atexit.register(lambda: (group.rank and group.recv(data, 0), group.barrier(), print("bye")))
import uet
group, data = uet.Communicator(), bytearray(2 << 20)
if group.rank == 0:
    request = group.send(data, 1, wait=False)
"""
    assert [rank.communicate(timeout=120)[0] for rank in programs(2, code)] == ["bye\n"] * 2


def test_a_rank_that_exits_with_sends_that_nobody_receives_leaves_its_other_groups_first(programs):
    code = """
import uet
group, data = uet.Communicator(), bytearray(2 << 20)
pairs = [group.subgroup([0, 1]) for _ in range(3)]
if group.rank == 0:
    requests = [pair.send(data, 1, wait=False) for pair in pairs[:2]]
else:
    try:
        pairs[2].barrier()
    except uet.Error:
        # They are still on offer, so rank 0 had not waited for them first.
        print([pair.recv(data, 0).message.elements for pair in pairs[:2]])
"""
    assert programs(2, code)[1].communicate(timeout=120)[0] == f"{[2 << 20] * 2}\n"


def test_a_grandchild_keeps_files_that_have_the_numbers_of_the_sockets(ranks, tmp_path):
    def body(rank):
        with uet.Communicator():
            if (child := os.fork()) == 0:
                os.closerange(3, 1000)
                files = [
                    os.open(tmp_path / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND) for _ in range(200)
                ]
                try:
                    if os.fork() == 0:
                        for file in files:
                            os.write(file, b"x")
                    else:
                        os.wait()
                finally:
                    os._exit(0)
            os.waitpid(child, 0)

    ranks(1, body)
    assert (tmp_path / "log").read_text() == "x" * 200


def test_a_rank_that_never_joins_pytorch_is_named_on_the_others(programs, tmp_path):
    code = f"""
import datetime, os, torch.distributed as dist
if (rank := int(os.environ["RANK"])) in (0, 3):
    try:
        dist.init_process_group("uet", "file://{tmp_path}/store", datetime.timedelta(seconds=8), 4, rank)
    except RuntimeError as error:
        print(error)
"""
    errors = [rank.communicate(timeout=120)[0] for rank in programs(4, code)]
    assert all(errors[rank].startswith("rank 1, rank 2 did not join") for rank in (0, 3)), errors
