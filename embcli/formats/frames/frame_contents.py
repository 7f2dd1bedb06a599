"""What every kind of data frame shares: from its columns to a table or a vocabulary."""

from collections.abc import Callable
from dataclasses import replace

from embcli.core.contents import Contents, StoredTensor
from embcli.core.dtypes import Ids
from embcli.core.matrix import Matrix, SelectedMatrix
from embcli.core.metadata import RowMetadata
from embcli.core.tokens import SelectedTokens, TokenList, Tokens
from embcli.core.vocab import Vocab
from embcli.formats.frames.frame_layout import FrameLayout
from embcli.formats.vocab.token_ids import place_tokens, rows_in_id_order


def contents_of(
    format_name: str,
    name: str,
    stored_bytes: int,
    layout: FrameLayout,
    matrix: Matrix | None,
    vocab: Vocab,
    read_ids: Callable[[], Ids],
    metadata: RowMetadata,
) -> Contents:
    """With no matrix, the frame is a vocabulary. The parts come in the order of the file's rows."""
    has_ids = layout.ids is not None and layout.obeys_ids
    if matrix is None:
        tokens: Tokens = vocab.tokens
        if has_ids:
            tokens = TokenList(place_tokens(list(tokens), read_ids().tolist(), name))
        return Contents(format_name, read_vocab=lambda rows: replace(vocab, tokens=tokens))
    if has_ids:
        order = rows_in_id_order(read_ids(), name, str(layout.ids))
        matrix, metadata = SelectedMatrix(matrix, order), metadata.select(order)
        if len(vocab):
            vocab = replace(vocab, tokens=SelectedTokens(vocab.tokens, order))
    return Contents(
        format_name,
        {"weight": StoredTensor.of(matrix, stored_bytes)},
        lambda rows: vocab,
        token_tensor="weight",
        row_metadata=metadata if metadata.names else None,
    )
