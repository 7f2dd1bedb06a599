"""How an option is declared, and the options that say how to open a source."""

import math
from collections.abc import Callable, Iterable
from copy import copy
from os import PathLike
from typing import Annotated, Any, Literal

from embcli.core.dtypes import CastName
from embcli.core.errors import reject_unused
from embcli.core.frozen import frozen
from embcli.core.vocab import Vocab

InitName = Literal["normal", "uniform", "xavier", "transformer"]

DEFAULT_DIM = 8
DEFAULT_SEED = 0
# When a vocabulary file is given, these name its columns, and not those of the source.
VOCAB_COLUMN_OPTIONS = ("token_column", "id_column")


class Option:
    """Makes a keyword an option too: `lr: Annotated[float, Option("The rate.", least=0)] = 0.1`.

    The type says what it takes: a `bool` is a switch, and a `Literal` is a choice. In `help`, the
    name of another option goes in backticks, and the command line spells it as a flag.
    """

    def __init__(
        self,
        help: str,
        metavar: str | None = None,
        *,
        least: float = -math.inf,
        most: float = math.inf,
        section: str | None = None,  # its heading in the help
        switch: bool = False,  # on or off on the command line, though Python may pass a value
        many: bool = False,  # it may be repeated
        required: bool = False,  # on the command line, though Python has a default
        formats: tuple[str, ...] = (),  # the only output formats in which it has an effect
        from_shell: Callable[[Any], Any] | None = None,  # turns what was typed into the value
    ) -> None:
        self.help, self.metavar, self.least, self.most = help, metavar, least, most
        self.section, self.switch, self.many, self.required = section, switch, many, required
        self.formats, self.from_shell, self.hidden = formats, from_shell, False

    def hidden_copy(self) -> "Option":
        """The same option for another name, which the help leaves out."""
        other = copy(self)
        other.hidden = True
        return other


class Argument(Option):
    """The same, for what the command line takes by position."""


Seed = Annotated[int | None, Option(f"The random seed. Default: {DEFAULT_SEED}.", "N|random")]
NoCache = Annotated[bool, Option("Neither read nor write embcli's cache.")]


@frozen
class OpenOptions:
    """None and False mean "not given"."""

    SECTION = "Source"

    dim: Annotated[
        int | None, Option(f"The width of a new, random table. Default: {DEFAULT_DIM}.", least=1)
    ] = None
    seed: Seed = None
    init: Annotated[
        InitName | None,
        Option("How random values are drawn: normal (default), uniform, xavier or transformer."),
    ] = None
    padding_idx: Annotated[
        int | Literal["none"] | None,
        Option("The padding row. By default, the source's own, or <pad> or [PAD].", "N|none"),
    ] = None
    dtype: Annotated[
        CastName | None, Option("Cast to float64, float32, float16 or bfloat16.", "TYPE")
    ] = None
    tensor: Annotated[
        str | None,
        Option("Which table of a model: a tensor's name, or a role such as head or position."),
    ] = None
    vocab: Annotated[
        str | Vocab | None, Option("The tokens of a stored table, one for each row.", "FILE")
    ] = None
    tokenizer: Annotated[
        str | Vocab | None, Option("The tokenizer that splits text.", "SOURCE")
    ] = None
    transpose: Annotated[bool, Option("The table is stored with a column for each token.")] = False
    first_id: Annotated[
        int | None, Option("The row of the first token, if the list leaves some out.", least=0)
    ] = None
    metadata: Annotated[  # In Python, also a data frame or a dict of lists.
        Any, Option("Columns that describe the rows: CSV, TSV or Parquet.", "FILE")
    ] = None
    metadata_key: Annotated[
        str | None,
        Option("The column of `metadata` that holds tokens or IDs. none goes by order.", "COLUMN"),
    ] = None
    source_format: Annotated[str | None, Option("Read the source as this format.")] = None
    vocab_format: Annotated[str | None, Option("Read `vocab` as this format.")] = None
    vector_column: Annotated[
        str | None, Option("The column of vectors, or several: x,y,z or 'emb_*'.")
    ] = None
    token_column: Annotated[str | None, Option("The column of tokens, also in `vocab`.")] = None
    id_column: Annotated[str | None, Option("The column of IDs, also in `vocab`.")] = None
    encoding: Annotated[str | None, Option("For text that is not UTF-8, such as shift_jis.")] = None
    member: Annotated[str | None, Option("The file to read inside an archive.")] = None
    base: Annotated[
        str | PathLike[str] | None, Option("The base model of a PEFT adapter.", "SOURCE")
    ] = None
    allow_partial: Annotated[bool, Option("Use the rows of a file that is cut short.")] = False
    spaces_in_tokens: Annotated[
        bool, Option("Allow tokens that contain spaces and end in a number, such as route 66.")
    ] = False
    no_cache: NoCache = False

    def stated(self) -> dict[str, Any]:
        """The options that were given."""
        return {
            name: value
            for name, value in vars(self).items()
            if value is not None and value is not False
        }

    def reject(self, names: Iterable[str], why: str) -> None:
        """Raise an error if any of these options was given."""
        reject_unused({name: getattr(self, name) for name in names}, why)


def seed_or_default(seed: int | None) -> int:
    return DEFAULT_SEED if seed is None else seed
