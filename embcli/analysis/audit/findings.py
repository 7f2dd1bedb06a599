"""What an audit can find. Scripts depend on the codes, so they never change."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from embcli.core.dtypes import Ids
from embcli.core.messages import option

Severity = Literal["error", "warning", "note"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")


class Code(NamedTuple):
    severity: Severity
    advice: str
    ids_are_rows: bool = True


CODES = {
    "non-finite": Code(
        "error",
        "Go back to an earlier checkpoint, or initialise these rows again. "
        "If a cast to float16 did it, use bfloat16.",
    ),
    "tokens-beyond-table": Code(
        "error",
        "Resize the table, as model.resize_token_embeddings(len(tokenizer)) does, "
        "or use the tokenizer that it was trained with.",
    ),
    "bad-input-ids": Code(
        "error", "Tokenise the data again with this table's tokenizer, or resize the table."
    ),
    "config-mismatch": Code(
        "warning", "Save the configuration, the tokenizer and the weights together, from one model."
    ),
    "zero-rows": Code(
        "warning",
        f"Initialise or train them. If one is the padding row, pass {option('padding_idx')}.",
    ),
    "duplicate-rows": Code(
        "warning", "A model cannot tell them apart. Train them, or start each from its own values."
    ),
    "duplicate-tokens": Code(
        "warning", "Text reaches only one ID of each. Rename or remove the others."
    ),
    "norm-outliers": Code(
        "warning", "See whether they were initialised at another scale, or diverged in training."
    ),
    "dead-columns": Code(
        "warning",
        "They carry nothing. See whether the table was padded, pruned or badly converted.",
        ids_are_rows=False,
    ),
    "undertrained": Code(
        "warning", "Keep these tokens out of inputs, or train them before you rely on them."
    ),
    "rows-without-token": Code(
        "note", "Usual where a table is rounded up in size. Never generate these IDs."
    ),
    "padding-not-zero": Code("note", "Usual in a pretrained table. Mask padding when you pool."),
    "padding-is-eos": Code(
        "note", "Mask labels by position, not by ID, or the model never learns to stop."
    ),
}


class Groups(NamedTuple):
    """Sets of IDs in two flat arrays, since there may be millions."""

    members: Ids  # group after group, each ascending, in the order of their first IDs
    sizes: Ids

    @classmethod
    def by_key(cls, ids: Ids, keys: NDArray[Any]) -> "Groups":
        """Those of the ascending `ids` that share a key with another."""
        _, firsts, labels, sizes = np.unique(
            keys, return_index=True, return_inverse=True, return_counts=True
        )
        shared = sizes[labels] > 1
        leaders = firsts[labels[shared]]
        members = ids[shared][np.argsort(leaders, kind="stable")]
        return cls(members, np.unique(leaders, return_counts=True)[1])

    def each(self) -> Iterator[Ids]:
        edges = np.append(0, np.cumsum(self.sizes))
        return (self.members[start:stop] for start, stop in pairwise(edges))


class Scored(NamedTuple):
    """Rows with a number each, the most telling first."""

    ids: Ids
    values: NDArray[np.float64]


@dataclass(frozen=True)
class Finding:
    code: str
    message: str
    ids: Ids  # ascending
    # What only this code has, by JSON key: Groups, Scored, arrays and plain values.
    details: Mapping[str, Any] = field(default_factory=dict)
    stated_count: int | None = None  # where the IDs are not what is counted
    is_only_a_note: bool = False

    @property
    def count(self) -> int:
        return len(self.ids) if self.stated_count is None else self.stated_count

    @property
    def severity(self) -> Severity:
        return "note" if self.is_only_a_note else CODES[self.code].severity

    @property
    def advice(self) -> str:
        return CODES[self.code].advice

    @property
    def rank(self) -> tuple[int, int]:
        return SEVERITIES.index(self.severity), list(CODES).index(self.code)
