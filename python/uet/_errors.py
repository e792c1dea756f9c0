from ._peer import Peer


class Error(RuntimeError):
    """Why a call failed.

    `kind` is invalid, system, rendezvous, peer, mismatch, timeout, aborted, closed, cancelled, truncated or
    internal. More may be added. If the error is about an endpoint's peer, that is `peer`. If it is about a
    rank that died, left, aborted or disagreed, `rank` is its number in the whole job.
    """

    def __init__(self, kind: str, message: str, peer: Peer | None = None, rank: int | None = None) -> None:
        super().__init__(kind, message)
        self.kind = kind
        self.peer = peer
        self.rank = rank

    def __str__(self) -> str:
        return str(self.args[1])
