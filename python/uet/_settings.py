from collections.abc import Mapping
from typing import TypeAlias

Settings: TypeAlias = Mapping[str, str | int | float] | None


def as_text(settings: Settings) -> dict[str, str]:
    """The settings as environment variables would hold them."""
    texts = {}
    for name, value in (settings or {}).items():
        texts[name] = str(int(value) if isinstance(value, bool) else value)
    return texts
