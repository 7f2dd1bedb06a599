"""What a report gives to the renderers: its words and tables, not yet formatted."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import field, replace
from typing import Any, Literal, Protocol

from numpy.typing import NDArray

from embcli.core.dtypes import Values
from embcli.core.frozen import frozen
from embcli.core.vocab import Vocab
from embcli.output.style import DEFAULT_PRECISION

FormatName = Literal["table", "tsv", "csv", "json", "jsonl", "markdown", "npy", "torch"]
# What made a tensor, which torch prints with it. "weight" is the parameter itself.
TorchStep = Literal["embedding", "embedding_bag", "slice", "index", "weight"]

# int, float, bool, str or None, a numpy scalar, or a list of those.
Cell = Any


@frozen
class TokenColumn:
    """Tokens in their stored form. Renderers ask for the readable form where they show it."""

    stored: Sequence[str | None]
    vocab: Vocab | None = None
    # None for a word that is not the vocabulary's, and so reads as it is written.
    ids: Sequence[int | None] | None = None

    @classmethod
    def of(cls, vocab: Vocab, ids: Sequence[int] | NDArray[Any]) -> "TokenColumn":
        plain_ids = ids if isinstance(ids, range) else [int(token_id) for token_id in ids]
        return cls(vocab.tokens.at(plain_ids), vocab, plain_ids)

    def __len__(self) -> int:
        return len(self.stored)

    def __getitem__(self, span: slice) -> "TokenColumn":
        return TokenColumn(self.stored[span], self.vocab, self.ids and self.ids[span])

    def __reduce__(self) -> tuple[Any, ...]:
        # The vocabulary may be in an open file, and only its spelling is needed.
        vocab = self.vocab
        if vocab is not None:
            vocab = Vocab(literal_ids=vocab.literal_ids, declared_spelling=vocab.spelling)
        return TokenColumn, (self.stored, vocab, self.ids)

    def readable(self) -> Sequence[str | None]:
        vocab = self.vocab
        if vocab is None or self.ids is None or vocab.spelling == "plain":
            return self.stored
        return [
            token if token is None or token_id is None else vocab.readable(token, token_id)
            for token, token_id in zip(self.stored, self.ids, strict=True)
        ]


Column = Sequence[Cell] | NDArray[Any] | TokenColumn


@frozen
class Grid:
    """Rows: some labelled columns, then perhaps a vector each."""

    columns: Mapping[str, Column]
    vectors: NDArray[Any] | None = None
    vector_names: Sequence[str] | None = None  # d0, d1, ... unless given
    vector_key: str = "vector"  # in JSON
    remarks: Sequence[str] | None = None  # beside each row, for people only
    json_fields: Mapping[str, Sequence[Cell]] = field(default_factory=dict)  # left out where None
    caption: str = ""  # above the table, for people
    metadata_names: Sequence[str] = ()  # the columns that come from the table's metadata
    is_whole: bool = False  # no row may be cut to fit the screen

    @classmethod
    def of_fields(cls, fields: Mapping[str, Cell]) -> "Grid":
        return cls({"field": list(fields), "value": list(fields.values())})

    def __len__(self) -> int:
        return len(self.vectors if self.vectors is not None else next(iter(self.columns.values())))

    def __getitem__(self, span: slice) -> "Grid":
        return replace(
            self,
            columns={name: column[span] for name, column in self.columns.items()},
            vectors=None if self.vectors is None else self.vectors[span],
            remarks=self.remarks and self.remarks[span],
            json_fields={name: column[span] for name, column in self.json_fields.items()},
        )

    @property
    def vector_header(self) -> Sequence[str]:
        if self.vectors is None:
            return []
        return self.vector_names or [f"d{column}" for column in range(self.vectors.shape[1])]


@frozen
class Facts:
    """Names and values, one pair a line."""

    pairs: Mapping[str, Cell]


@frozen
class Heading:
    text: str


@frozen
class Histogram:
    counts: Sequence[int]
    edges: Sequence[float] | Values  # one more than the counts
    caption: str = ""


@frozen
class CodeBlock:
    """Python source, printed exactly as it is."""

    code: str


# A plain string is a paragraph, wrapped to the terminal.
Section = str | Heading | Facts | Grid | Histogram | CodeBlock


@frozen
class Report:
    """A report command's answer in words and tables. Its JSON comes from the result itself."""

    sections: Sequence[Section]
    verdict: str  # the last line; it may be empty
    main: Grid  # what TSV, CSV and to_pandas() give
    fits_screen: bool = False  # its tables give up rows, so that a terminal shows it all at once
    # The lesson's next command, as the changes of `messages.retry`. Only a terminal gets it.
    next_command: Mapping[str, Any] | None = None

    @classmethod
    def of_parts(
        cls, parts: Mapping[str, Sequence[Section]], verdict: str, main: Grid, only: str | None
    ) -> "Report":
        """A report made of named parts. `only` keeps one, whose last table is then the main one."""
        if only in (None, "all"):
            return cls([section for part in parts.values() for section in part], verdict, main)
        chosen = parts[str(only)]
        tables = [
            Grid.of_fields(section.pairs) if isinstance(section, Facts) else section
            for section in sorted(chosen, key=lambda section: isinstance(section, Grid))
            if isinstance(section, Facts | Grid)
        ]
        return cls(chosen, "", tables[-1] if tables else main)


@frozen
class RowStream:
    """The answer of a row command. Grids are made as they are pulled, so memory stays flat.

    There is at least one grid, perhaps empty, so that the columns are known.
    """

    grids: Iterable[Grid]
    total: int | None = None  # with it, a terminal pulls only the grids that it shows
    above: Sequence[Section] = ()  # for people
    below: Sequence[Section] = ()  # for people; read after the grids, so it may grow as they go
    array_shape: tuple[int, ...] | None = None  # of the vectors as one array
    tensor: tuple[str, TorchStep] | None = None  # that array's type in torch, and what made it
    next_command: Mapping[str, Any] | None = None  # as in `Report`
    heatmap: bool = False


@frozen
class View:
    """How an answer is about to be shown."""

    format: FormatName
    precision: int = DEFAULT_PRECISION
    full: bool = False  # cut nothing to fit
    screen_rows: int = 20  # how many rows a table for people shows

    @property
    def is_for_people(self) -> bool:
        return self.format in ("table", "markdown")

    @property
    def is_array(self) -> bool:
        return self.format in ("npy", "torch")


class Renderable(Protocol):
    """A result of the library."""

    def render(self, view: View) -> Report | RowStream: ...
