"""Ultra Ethernet Transport in userspace, on NumPy arrays and other buffers, without copying.

A `Communicator` runs collectives:

    with uet.Communicator() as group:  # under torchrun, mpirun or srun
        group.allreduce(array)

An `Endpoint` sends messages, and reads and writes its peers' memory, with no group.
"""

from ._communicator import Candidate, Communicator, Op
from ._endpoint import AtomicOp, Endpoint, Envelope, Event, Immediate
from ._errors import Error
from ._native import __version__
from ._peer import Peer
from ._region import Region
from ._request import EndpointRequest, Message, Request

__all__ = [
    "AtomicOp",
    "Candidate",
    "Communicator",
    "Endpoint",
    "EndpointRequest",
    "Envelope",
    "Error",
    "Event",
    "Immediate",
    "Message",
    "Op",
    "Peer",
    "Region",
    "Request",
    "__version__",
]
