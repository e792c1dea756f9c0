from typing import Self

from . import _native
from ._errors import Error


class Region:
    """A buffer that peers can use by its key, from `Endpoint.register`.

    Until the region or its endpoint is closed, the buffer stays alive and cannot be resized. The program
    may go on using it. Where it does so at the same time as a peer, either may see a mix of old and new bytes.
    """

    def __init__(self, endpoint: _native.Endpoint, key: int, nbytes: int) -> None:
        self._endpoint = endpoint
        self._key = key
        self._nbytes = nbytes

    @property
    def key(self) -> int:
        """The 64-bit number that a peer needs in order to use the region."""
        if not self._endpoint.is_registered(self._key):
            raise Error("closed", "the region, or its endpoint, has been closed: register the buffer again")
        return self._key

    @property
    def nbytes(self) -> int:
        return self._nbytes

    def close(self) -> None:
        """Releases the buffer. No peer touches it again, and their operations on it fail."""
        self._endpoint.deregister(self._key)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
