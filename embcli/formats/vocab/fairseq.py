"""fairseq's dict.txt. It looks like GloVe's vocabulary, but four tokens come before its lines."""

from collections.abc import Sequence

from embcli.core.notices import note
from embcli.core.tokens import TokenList
from embcli.core.vocab import Vocab

FLAG = " #fairseq:overwrite"
_SPECIALS = ("<s>", "<pad>", "</s>", "<unk>")
_FILLER, _MASK = "madeupword", "<mask>"


def fits(tokens: Sequence[str], rows: int | None, lines: Sequence[str]) -> bool:
    """Whether tokens with counts are fairseq's, by its own marks or by the table's rows."""
    if f"{_FILLER}0000" in tokens or FLAG in "\n".join(lines):
        return True
    has_specials = any(special in tokens for special in _SPECIALS)
    return rows is not None and rows - len(tokens) in (4, 5) and not has_specials


def vocab(listed: Sequence[str], rows: int | None, name: str) -> Vocab:
    tokens = [*_SPECIALS, *listed]
    spare = 0 if rows is None else rows - len(tokens)
    # Training pads the size to a multiple of 8, and a masked language model then adds its mask.
    fillers = 0 if f"{_FILLER}0000" in listed else -len(tokens) % 8
    if spare > 1 and spare in (fillers, fillers + 1):
        tokens += [f"{_FILLER}{number:04}" for number in range(fillers)]
    has_mask = rows == len(tokens) + 1 and _MASK not in listed
    tokens += [_MASK] * has_mask
    note(
        f"read as fairseq's dictionary: {', '.join(_SPECIALS)} are IDs 0 to 3, so line 1 is ID 4"
        + (f", and {_MASK} is last" if has_mask else ""),
        name,
    )
    return Vocab(
        TokenList(tokens),
        name,
        special_ids=frozenset([*range(4), *[len(tokens) - 1] * has_mask]),
        end_id=2,
        declared_padding_id=1,
        declared_unknown_id=3,
    )
