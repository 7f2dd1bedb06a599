"""Open the two sides of a comparison, each with its own options and the shared ones that fit it."""

from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, TypeVar

from embcli.cli.flags.source_flags import SourceFlags
from embcli.core.errors import EmbcliError, UnusedOptionError
from embcli.core.messages import option
from embcli.core.options import OpenOptions
from embcli.core.table import Table
from embcli.sources.files import STDIN, STDIN_NAMES
from embcli.sources.schemes import read_contents
from embcli.sources.tables import make_table

Result = TypeVar("Result")


def open_both(
    sources: tuple[str, str], shared: SourceFlags, own: tuple[SourceFlags, SourceFlags]
) -> tuple[Table, Table]:
    if set(sources) <= STDIN_NAMES:
        raise EmbcliError("A and B cannot both be standard input", "Name a file for one of them.")
    a, b = (_Side(*side, shared) for side in zip("ab", sources, own, strict=True))
    tables = a.open(), b.open()
    # The seed always has a use: it picks the samples.
    if unused := _given(shared).keys() - {"seed", *a.shared, *b.shared}:
        field = min(unused)
        raise (
            a.refusals.get(field)
            or b.refusals.get(field)
            or UnusedOptionError(
                field, f"{option(field + '_a')} and {option(field + '_b')} override it"
            )
        )
    return tables


class _Side:
    """Only a source knows which options it takes, so a shared one is offered and may be refused."""

    def __init__(self, letter: str, source: str, own: SourceFlags, shared: SourceFlags) -> None:
        self._letter, self._source, self._own = letter, source, _given(own)
        self.shared = {
            field: value for field, value in _given(shared).items() if field not in self._own
        }
        self.refusals: dict[str, EmbcliError] = {}

    def open(self) -> Table:
        source = self._source
        is_stream = source == STDIN or Path(source).is_fifo()
        contents = self._offering(lambda options: read_contents(source, options), not is_stream)

        def choose(options: OpenOptions) -> Table:
            name = "standard input" if source == STDIN else source
            return make_table(name, contents, options, seed_is_used="seed" not in self._own)

        def choose_the_only(options: OpenOptions) -> Table:
            try:
                return choose(options)
            except EmbcliError as error:
                # A name meant for the other side has nothing to choose among here.
                if "tensor" not in self.shared or len(contents.tensors) != 1:
                    raise
                table = choose(replace(options, tensor=None))
                self._withdraw("tensor", error)
                return table

        return self._offering(choose_the_only, True)

    def _offering(self, attempt: Callable[[OpenOptions], Result], may_repeat: bool) -> Result:
        while True:
            try:
                return attempt(OpenOptions(**self.shared, **self._own))
            except UnusedOptionError as error:
                field = error.name
                if field in self._own:
                    raise UnusedOptionError(f"{field}_{self._letter}", error.why) from None
                if field not in self.shared:
                    raise
                if not may_repeat:
                    hint = (
                        f"Give it to the other side alone, as {option(field + '_a')} or "
                        f"{option(field + '_b')}."
                    )
                    raise EmbcliError(error.cause, hint) from None
                self._withdraw(field, error)

    def _withdraw(self, field: str, error: EmbcliError) -> None:
        del self.shared[field]
        self.refusals[field] = error


def _given(flags: SourceFlags) -> dict[str, Any]:
    return {
        field: value
        for field, value in asdict(flags).items()
        if value is not None and value is not False
    }
