class Error(RuntimeError):
    """Why a call failed.

    `kind` is invalid, system, rendezvous, peer, mismatch, timeout, aborted or closed. More may be added.
    """

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(kind, message)
        self.kind = kind

    def __str__(self) -> str:
        return str(self.args[1])
