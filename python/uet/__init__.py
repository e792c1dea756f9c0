"""Ultra Ethernet Transport in userspace: collectives on NumPy arrays and other buffers, without copying.

with uet.Communicator() as group:  # under torchrun, mpirun or srun
    group.allreduce(array)
"""

from ._communicator import Candidate, Communicator, Op
from ._errors import Error
from ._native import __version__
from ._request import Message, Request

__all__ = ["Candidate", "Communicator", "Error", "Message", "Op", "Request", "__version__"]
