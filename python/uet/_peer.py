from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Peer:
    """Another endpoint, as one endpoint knows it. Only that endpoint accepts it. It can be a dictionary's key."""

    id: int
    """The number by which error messages and `Endpoint.status` name it."""
    _endpoint: int = field(repr=False)
