"""embcli similarity"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated

import numpy as np

from embcli.analysis.lookup import spans
from embcli.analysis.scores import Metric, Prepared, centred, scores_against
from embcli.api.items import id_syntax
from embcli.api.items.stdin_lines import Lines, stdin_lines
from embcli.api.items.written import WrittenItemReader
from embcli.cli.flags.declare import flag
from embcli.cli.flags.output_flags import OutputFlags
from embcli.cli.flags.source_flags import SourceArgument, SourceFlags
from embcli.cli.inputs.items import ItemFlags, Items, check_stdin, given, reads_stdin
from embcli.cli.inputs.subjects import MetricFlags, Subjects, read_all_subjects, sentence_flags
from embcli.core.batch import Batch
from embcli.core.dtypes import Values
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted
from embcli.core.notices import warn
from embcli.core.table import Table
from embcli.core.threads import ordered_map
from embcli.core.wording import counted
from embcli.formats.sheets.sheet_cells import fields
from embcli.output.emit import emit_rows
from embcli.output.report import Column, Facts, Grid, RowStream, TokenColumn
from embcli.reports.describe import table_summary


def command(
    source: SourceArgument,
    items: Items = None,
    pairs: Annotated[
        bool, flag("--pairs", "Score the two items on each line of standard input.")
    ] = False,
    *,
    metric_flags: MetricFlags,
    item_flags: ItemFlags,
    source_flags: SourceFlags,
    output: OutputFlags,
) -> None:
    """Score every item against every other.

    With --text, each item is a sentence, and stands for the mean of its tokens' rows. With --pairs,
    a line holds two items with a tab or spaces between them; sentences need the tab.

    \b
    Examples:
      embcli similarity samples/vectors.txt king queen cat dog
      embcli similarity samples/vectors.txt --text "the cat sat" "a dog ran"
      echo king queen | embcli similarity samples/vectors.txt --pairs
    """
    if pairs and not reads_stdin(items):
        raise EmbcliError("--pairs reads standard input, and takes no items", "Pipe the pairs in.")
    check_stdin(source, items)
    table = source_flags.open(source)
    to = output.for_rows()
    above = [Facts({"table": table_summary(table), "score": str(metric_flags)})]
    scorer = _Scorer(table, metric_flags.metric, metric_flags.center_of(table))
    if pairs:
        emit_rows(RowStream(scorer.pairs(item_flags), above=above), to)
        return
    subjects = read_all_subjects(table, items, item_flags)
    columns: dict[str, Column] = {
        "id": subjects.ids,
        "token": TokenColumn(subjects.tokens, table.vocab, subjects.ids),
    }
    names = [name or "" for name in subjects.names(table).stored]
    if to.format in ("table", "markdown"):
        names = subjects.labels(table)
        if item_flags.text:
            columns = {"seq": range(len(subjects)), "sentence": columns["token"]}
            names = [str(place) for place in range(len(subjects))]
    heads = Grid(columns, vector_names=names, vector_key="scores")
    emit_rows(RowStream(scorer.matrix(subjects, heads), len(subjects), above), to)


class _Scorer:
    def __init__(self, table: Table, metric: Metric, center: Values | None) -> None:
        self._table, self._metric, self._center = table, metric, center

    def matrix(self, subjects: Subjects, heads: Grid) -> Iterator[Grid]:
        prepared, count = self._prepared(subjects), len(subjects)

        def rows(span: slice) -> Grid:
            ones = (prepared.take(slice(at, at + 1)) for at in range(span.start, span.stop))
            scores = [scores_against(one, prepared) for one in ones]
            return replace(heads[span], vectors=np.array(scores) if count else None)

        return ordered_map(rows, spans(count, 8 * count))

    def pairs(self, flags: ItemFlags) -> Iterator[Grid]:
        table, reader = self._table, _PairReader(self._table, flags)
        for left, right in reader.read():
            scores = self._prepared(left).scores(self._prepared(right))
            yield Grid(
                {"a": left.names(table), "b": right.names(table), "score": scores},
                json_fields={"a_id": left.ids, "b_id": right.ids},
            )
        yield Grid({"a": [], "b": [], "score": np.empty(0)})

    def _prepared(self, subjects: Subjects) -> Prepared:
        prepared = Prepared.of(centred(subjects.vectors, self._center), self._metric)
        if not prepared.usable.all():
            warn(f"{subjects.unusable(self._table, prepared.usable)}, which gives scores of NaN")
        return prepared


class _PairReader:
    """Two items on each line. The first pair decides between IDs and tokens."""

    def __init__(self, table: Table, flags: ItemFlags) -> None:
        self._table, self._flags = table, sentence_flags(flags)
        self._items: WrittenItemReader | None = None

    def read(self) -> Iterator[tuple[Subjects, Subjects]]:
        for lines in stdin_lines():
            cells = [self._split(*line) for line in zip(lines.texts, lines.numbers, strict=True)]
            if self._items is None:
                continue
            sides = [[pair[side] for pair in cells] for side in (0, 1)]
            left, right = (
                self._items.from_lines(Lines(lines.first_number, texts))
                or Batch.of([[]] * len(texts))
                for texts in sides
            )
            # A pair goes whole if --missing skip took either of its items.
            kept = np.array([any(pair) for pair in cells])
            if not self._flags.text:
                kept &= (left.lengths > 0) & (right.lengths > 0)
            places = np.flatnonzero(kept).tolist()
            for span in spans(len(places), self._table.dim):
                yield (
                    self._subjects(left, sides[0], places[span]),
                    self._subjects(right, sides[1], places[span]),
                )
        if self._items:
            self._items.finish()

    def _subjects(self, batch: Batch, texts: list[str], places: list[int]) -> Subjects:
        chosen = Batch.joined([batch.sequences(slice(at, at + 1)) for at in places])
        if self._flags.text:
            return Subjects.of_sentences(self._table, chosen, [texts[at] for at in places])
        return Subjects.of_items(self._table, chosen)

    def _split(self, text: str, line: int) -> list[str]:
        if not text.strip():
            return ["", ""]
        cells = text.split("\t") if "\t" in text or self._flags.text else fields(text)
        where = f"standard input, line {line}"
        if len(cells) != 2 or not all(cells):
            raise EmbcliError(
                f"{where}: {quoted(text)} is {counted(sum(map(bool, cells)), 'item')}, not a pair",
                "Put one tab between the two. To drop further columns, use cut -f1,2.",
            )
        are_ids = all(map(id_syntax.is_id, cells))
        if self._items is None:
            if not (are_ids or self._flags.ids or self._flags.text):
                self._flags = replace(self._flags, tokens=True)
            self._items = WrittenItemReader(self._table, given(None, self._flags).options)
        if not (are_ids or self._flags.tokens or self._flags.text):
            raise EmbcliError(
                f"{where}: {quoted(text)} is not two IDs", "If the pairs are tokens, pass --tokens."
            )
        return cells
