"""Range checks, so that a wrong number is a `uet.Error` that names its argument."""

import math
import operator

from ._errors import Error


def unsigned(name: str, value: int, bits: int = 64) -> int:
    number = operator.index(value)
    if not 0 <= number < 2**bits:
        cause = "negative" if number < 0 else "too large"
        raise Error("invalid", f"`{name}` is {cause}: use a whole number from 0 to 2**{bits} - 1")
    return number


def optional_unsigned(name: str, value: int | None, bits: int = 64) -> int | None:
    return None if value is None else unsigned(name, value, bits)


def seconds(timeout: float) -> float:
    if not timeout >= 0:
        raise Error("invalid", "`timeout` is negative or NaN: use seconds from 0 to math.inf")
    # An integer can be too large for a float.
    return math.inf if timeout > 2**64 else timeout
