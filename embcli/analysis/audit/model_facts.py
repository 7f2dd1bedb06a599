"""What a model's files say about its tables. `sources` reads them, and the checks compare."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Declared:
    """What a configuration says of the token table. One fitting value of each kind is enough."""

    sizes: frozenset[int] = frozenset()
    widths: Mapping[str, int] = field(default_factory=dict)  # by key
    padding_id: int | None = None
