import struct
from typing import TYPE_CHECKING, NamedTuple

from ._errors import Error

if TYPE_CHECKING:
    from typing_extensions import Buffer


class ElementType(NamedTuple):
    """The type of an atomic's element: its format, as in `struct`, and its size in bytes."""

    format: str
    size: int

    def decode(self, bits: int) -> int | float:
        code, raw = self.format[-1], bits.to_bytes(8, "little")[: self.size]
        if code in "efd":
            return float(struct.unpack(f"<{code}", raw)[0])
        return int.from_bytes(raw, "little", signed=code in "bhilq")


def encode(element: "Buffer") -> tuple[ElementType, int]:
    """The type and the bits of a NumPy scalar, or of any buffer of one element."""
    remedy = "pass one number that has a type of up to 64 bits, such as numpy.int64(1)"
    try:
        view = memoryview(element)
    except TypeError:
        raise Error("invalid", f"a {type(element).__name__} has no fixed size: {remedy}") from None
    with view:
        if view.nbytes != view.itemsize or view.nbytes > 8:
            raise Error("invalid", f"the operand has {view.nbytes} bytes: {remedy}")
        return ElementType(view.format, view.itemsize), int.from_bytes(view.tobytes(), "little")
