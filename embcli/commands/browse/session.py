"""Where the user is in a table, and the background work that moves them. Nothing is drawn here."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from embcli.commands.browse.listings import Kind, Listing
from embcli.commands.browse.queries import CheckedRows, Explorer, FindingRows, NearRow, RowDetails
from embcli.commands.browse.workers import Job, Post, Worker
from embcli.core.dtypes import Ids
from embcli.core.escapes import quoted
from embcli.output.heat import heat_scale

# Up to this size a search for neighbours starts by itself. A larger table waits for Tab or Enter.
_MOST_VALUES_SCANNED_UNASKED = 1 << 30
_SECONDS_BEFORE_A_SCAN = 0.12  # so that holding a key down starts no scan
_MOST_STEPS_BACK = 200
_MOST_NEIGHBOR_LISTS = 1000


class Cursor:
    """A place in a list, and the part of the list that is on the screen."""

    def __init__(self, place: int = 0) -> None:
        self.place, self.top = place, place

    def move_to(self, place: int, count: int) -> None:
        self.place = max(0, min(place, count - 1))

    def window(self, count: int, height: int) -> range:
        """The places to show. It scrolls no further than it has to."""
        self.top = max(min(self.top, self.place, count - height), self.place - height + 1, 0)
        return range(self.top, min(self.top + height, count))


class _Place(NamedTuple):
    """What Esc goes back to."""

    listing: Listing
    cursor: Cursor
    neighbor_cursor: Cursor
    is_among_neighbors: bool = False


class Session:
    def __init__(self, listing: Listing, post: Post, redraw: Callable[[], None]) -> None:
        self.listing, self.cursor = listing, Cursor()
        self.neighbor_cursor, self.is_among_neighbors = Cursor(), False
        self.message = ""
        self.rows: dict[int, RowDetails] = {}  # those on and around the screen
        self.scale: float | None = None  # the value that gets the strongest colour
        self.matches: Listing | None = None  # of the last search
        self._match_place, self._has_all_matches = 0, False
        self._redraw = redraw
        self._history: list[_Place] = []
        self._neighbors: dict[tuple[Explorer, int], list[NearRow]] = {}
        self._neighbors_asked_for: tuple[Explorer, int] | None = None
        self._rows_asked_for: set[int] = set()
        self._sorted: dict[tuple[Explorer, str], Listing] = {}
        self._checked: dict[str | None, CheckedRows] = {}  # by tensor; None is the whole model
        self._reader, self._searcher, self.scanner, self._matcher = (
            Worker(post, self.say) for _ in range(4)
        )
        self._start_matching()

    @property
    def explorer(self) -> Explorer:
        return self.listing.explorer

    @property
    def selected_id(self) -> int | None:
        ids = self.listing.ids(self.cursor.place, self.cursor.place + 1)
        return int(ids[0]) if len(ids) else None

    @property
    def neighbors(self) -> list[NearRow] | None:
        """Of the selected row. None until they have been found."""
        row = self.selected_id
        return [] if row is None else self._neighbors.get((self.explorer, row))

    @property
    def no_match(self) -> str:
        """What to say if the last search has finished, and found nothing."""
        matches = self.matches
        if matches is None or len(matches) or not self._has_all_matches:
            return ""
        if len(matches.explorer.table.vocab) or matches.explorer.title_column:
            return f"Nothing matches {quoted(matches.query)}."
        return f"Nothing matches {quoted(matches.query)}: these rows have only IDs."

    @property
    def scan_status(self) -> str:
        job = self.scanner.job or self._matcher.job
        return job.status if job else ""

    @property
    def neighbor_status(self) -> str:
        return self._searcher.job.status if self._searcher.job else ""

    @property
    def is_busy(self) -> bool:
        return any(worker.job for worker in self._workers)

    @property
    def _workers(self) -> tuple[Worker, ...]:
        return self._reader, self._searcher, self.scanner, self._matcher

    def close(self) -> None:
        for worker in self._workers:
            worker.close()

    def say(self, message: str) -> None:
        self.message = message
        self._redraw()

    def show(self, listing: Listing, place: int = 0, remember: bool = True) -> None:
        if remember:
            here = _Place(self.listing, self.cursor, self.neighbor_cursor, self.is_among_neighbors)
            self._history = [*self._history[-_MOST_STEPS_BACK:], here]
        cursor = Cursor(place)
        cursor.top = max(0, place - 5)
        self._enter(_Place(listing, cursor, Cursor()))

    def go_back(self) -> None:
        if self._history:
            self._enter(self._history.pop())
        else:
            self.is_among_neighbors = False
            self._redraw()

    def go_to_row(self, row: int, remember: bool = True) -> None:
        self.show(Listing(self.explorer), row, remember)

    def move_to(self, place: int) -> None:
        self.cursor.move_to(place, len(self.listing))
        self.neighbor_cursor = Cursor()
        self._redraw()

    def cancel(self) -> bool:
        """Stop a scan that the user is waiting for. False if there is none."""
        is_waiting = self.is_among_neighbors and not self._history and self._searcher.cancel()
        was_busy = self.scanner.cancel() or is_waiting
        if not was_busy and not self._history:
            was_busy = self._searcher.cancel() or self._matcher.cancel()
        if was_busy:
            self.say("Stopped.")
        return was_busy

    def load(self, places: range) -> None:
        """Read the rows on the screen, and a screen on either side, unless they are loaded."""
        needed = set(self.listing.ids(places.start, places.stop).tolist()) - self.rows.keys()
        if not needed <= self._rows_asked_for:
            explorer, margin = self.explorer, len(places)
            ids = np.unique(self.listing.ids(places.start - margin, places.stop + margin))
            self._rows_asked_for = set(ids.tolist())
            self._reader.start("reading", lambda job: explorer.rows(ids), self._keep_rows)
        if self.explorer.table.rows * self.explorer.table.dim <= _MOST_VALUES_SCANNED_UNASKED:
            self.find_neighbors(unasked=True)
        elif self._neighbors_asked_for != (self.explorer, self.selected_id):
            self._searcher.forget()

    def find_neighbors(self, unasked: bool = False) -> None:
        explorer, row = self.explorer, self.selected_id
        if row is None or row not in self.rows or self.neighbors is not None:
            return
        if self._neighbors_asked_for == (explorer, row) and (unasked or self._searcher.job):
            return
        self._neighbors_asked_for = (explorer, row)
        if not 0 < self.rows[row].norm < np.inf:
            self._keep_neighbors(explorer, row, [])
            return

        def search(job: Job) -> list[NearRow]:
            time.sleep(_SECONDS_BEFORE_A_SCAN * unasked)
            job.stop_if_unwanted()
            with job.needed_anyway():
                explorer.prepare_to_scan()
            return explorer.neighbors(row)

        self._searcher.start(
            "searching", search, lambda found: self._keep_neighbors(explorer, row, found)
        )

    def search(self, query: str, then: Callable[[], None] | None = None) -> None:
        """List the matches of a query: the exact ones at once, and the others later."""
        explorer = self.explorer

        def list_them(pattern: str, ids: Ids) -> None:
            self.matches = Listing(explorer, "matches", ids, query=query, pattern=pattern)
            if self.listing.kind == "matches":
                self.show(self.matches, min(self.cursor.place, max(len(ids) - 1, 0)), False)

        def have_exact(answer: tuple[str, Ids]) -> None:
            pattern, exact = answer
            list_them(pattern, exact)
            if then and len(exact):
                then()

            def have_all(ids: Ids) -> None:
                self._has_all_matches = True
                list_them(pattern, ids)
                if then and not len(exact):
                    then()

            self.scanner.start("searching", lambda job: explorer.matches(query), have_all)

        self.matches, self._match_place, self._has_all_matches = None, 0, False
        self.show(Listing(explorer, "matches", np.empty(0, np.int64), query=query), 0, False)
        self.scanner.start(
            "searching",
            lambda job: (explorer.pattern_for(query), explorer.exact_matches(query)),
            have_exact,
        )

    def go_to_match(self, place: int, is_relative: bool = False) -> None:
        matches = self.matches
        if matches is None or not len(matches) or matches.explorer is not self.explorer:
            if not is_relative:
                self.go_back()
            self.say(self.no_match or "Search with / first.")
            return
        self._match_place = (place + self._match_place * is_relative) % len(matches)
        self.go_to_row(int(matches.ids(self._match_place, self._match_place + 1)[0]), is_relative)
        self.say(f"Match {self._match_place + 1:,}; n goes to the next, and N back.")

    def show_sentence(self, sentence: str) -> None:
        explorer = self.explorer
        self._scan(
            "splitting",
            lambda: Listing(
                explorer, "sentence", explorer.ids_of_sentence(sentence), query=sentence
            ),
            self.show,
        )

    def sort_by_norm(self) -> None:
        if self.listing.kind == "norm":
            self.show(replace(self.listing, is_reversed=not self.listing.is_reversed), 0, False)
        else:
            self._sort("norm", self.explorer.by_norm)

    def sort_by_distance(self) -> None:
        self._sort("distance", self.explorer.by_distance)

    def list_tables(self, choose: Callable[[dict[str, str]], None]) -> None:
        self._scan("listing the tables", self.explorer.tables, choose)

    def switch_to(self, tensor: str) -> None:
        explorer = self.explorer
        self._scan("opening", lambda: Listing(explorer.switched_to(tensor)), self.show)

    def check(self, then: Callable[[CheckedRows], None]) -> None:
        explorer = self.explorer
        tensor = explorer.source.options.tensor and explorer.table.origin.tensor

        def keep(checked: CheckedRows) -> None:
            self._checked[tensor] = checked
            then(checked)

        if tensor in self._checked:
            then(self._checked[tensor])
        else:
            self._scan("checking", explorer.check, keep)

    def show_finding(self, finding: FindingRows) -> None:
        here = self.explorer

        def rows_of_finding() -> Listing:
            explorer = here.for_finding(finding) if len(finding.ids) else here
            ids = finding.ids[(finding.ids >= 0) & (finding.ids < explorer.table.rows)]
            return Listing(explorer, "finding", ids, finding=finding)

        def show_if_any(listing: Listing) -> None:
            if len(listing):
                self.show(listing)
            else:
                self.say(f"{finding.code} is about no row of the table.")

        self._scan("opening", rows_of_finding, show_if_any)

    def _sort(self, kind: Kind, order: Callable[[], Any]) -> None:
        explorer = self.explorer

        def keep(listing: Listing) -> None:
            self._sorted[explorer, kind] = listing
            self.show(listing)

        if (explorer, kind) in self._sorted:
            self.show(self._sorted[explorer, kind])
        else:
            self._scan("sorting", lambda: Listing(explorer, kind, order()), keep)

    def _scan(self, title: str, work: Callable[[], Any], done: Callable[[Any], None]) -> None:
        self.scanner.start(title, lambda job: work(), done)
        self._redraw()

    def _enter(self, place: _Place) -> None:
        is_another_table = place.listing.explorer is not self.explorer
        self.listing, self.cursor, self.neighbor_cursor, self.is_among_neighbors = place
        if is_another_table:
            self.scale = None
            self._forget_rows()
            self._start_matching()
        self._redraw()

    def _start_matching(self) -> None:
        explorer = self.explorer
        if explorer.other is not None and not explorer.is_matched:
            self._matcher.start(
                "matching rows", lambda job: explorer.match_rows(), lambda _: self._forget_rows()
            )

    def _forget_rows(self) -> None:
        self._reader.forget()
        self.rows, self._rows_asked_for = {}, set()
        self._redraw()

    def _keep_rows(self, rows: list[RowDetails]) -> None:
        self.rows = {row.id: row for row in rows}
        if self.scale is None:
            self.scale = heat_scale(np.stack([row.values[:200] for row in rows]))
        self._redraw()

    def _keep_neighbors(self, explorer: Explorer, row: int, found: list[NearRow]) -> None:
        if len(self._neighbors) >= _MOST_NEIGHBOR_LISTS:
            del self._neighbors[next(iter(self._neighbors))]
        self._neighbors[explorer, row] = found
        self._redraw()
