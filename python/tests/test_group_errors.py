from collections import namedtuple

import numpy as np
import pytest
import uet


@pytest.fixture
def group():
    candidate = uet.Candidate({"UET_IFNAME": "lo"})
    with candidate.join(0, [candidate.ticket]) as group:
        yield group


def test_negative_numbers_are_named(group):
    data = np.zeros(1)
    for words, call in [
        ("`to` is negative", lambda: group.send(data, -1)),
        ("`tag` is too large", lambda: group.send(data, 0, 2**32)),
        ("`source` is negative", lambda: group.recv(data, -1)),
        ("`rank` is negative", lambda: group.subgroup([-1])),
        ("`rank` is negative", lambda: uet.Candidate({"UET_IFNAME": "lo"}).join(-1, [])),
        ("count is negative", lambda: group.alltoallv(data, [-1], [1], out=np.zeros(1))),
    ]:
        with pytest.raises(uet.Error, match=words) as raised:
            call()
        assert raised.value.kind == "invalid"


def test_a_tuple_is_never_taken_for_a_pointer(group):
    raw = namedtuple("_Raw", "address length format owner")
    with pytest.raises(TypeError):
        group.allreduce(raw(0, 0, "B", None))


def test_an_error_carries_the_rank_that_aborted(ranks):
    def body(rank):
        group = uet.Communicator()
        if rank == 1:
            # The message shows that rank 0 has joined, so the abort cannot fail its constructor.
            group.recv(bytearray(1), 0)
            group.abort("bad input")
            return
        with pytest.raises(uet.Error, match="bad input") as raised:
            group.send(b"x", 1)
            group.barrier()
        assert (raised.value.kind, raised.value.rank, raised.value.peer) == ("aborted", 1, None)

    ranks(2, body)
