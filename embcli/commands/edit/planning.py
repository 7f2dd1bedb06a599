"""Turn a request into a plan. The order is: repair, rename, reinitialise, trim, add, extend.

The first three steps work with the old IDs. Every new value comes from the old rows, so a token
may start from pieces that the same edit trims away. Last, the rows are rounded up.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, count, islice

import numpy as np

from embcli.commands.edit import extension, new_tokens, token_roles
from embcli.commands.edit.model import EditableModel
from embcli.commands.edit.plan import EditRequest, Plan, Reason, RowStart, TokenEntry, Trim
from embcli.commands.edit.repairs import Repairs
from embcli.commands.edit.token_tensors import refuse_fixed_ids
from embcli.commands.edit.trimming import plan_trim
from embcli.core import limits
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted
from embcli.core.messages import option
from embcli.core.notices import note, warn
from embcli.core.wording import counted, listed


def make_plan(model: EditableModel, request: EditRequest) -> Plan:
    with model.explaining_damage():
        request = token_roles.with_special_holders(model, request)
        return token_roles.with_roles(model, _Planner(model, request).plan(), request)


class _Planner:
    def __init__(self, model: EditableModel, request: EditRequest) -> None:
        self._model, self._request, self._old = model, request, model.vocabulary
        self._tensors = model.token_tensors.each
        self._old_rows = model.token_tensors.rows
        self._full_rows = model.full_rows
        self._like = {new_tokens.readable_form(t, self._old): x for t, x in request.like.items()}
        self._used_like: set[str] = set()
        # By old ID: the tokenizer's changes, and for each tensor the rows that are reinitialised.
        self._entries: dict[int, TokenEntry] = {}
        self._restarts: dict[str, dict[int, Reason]] = {each.name: {} for each in self._tensors}
        self._unsound: set[int] = set()
        self._also_keep: set[int] = set()  # asked to be added and there already, or built upon
        self._skipped: dict[str, str] = {}

    def plan(self) -> Plan:
        request, old = self._request, self._old
        self._check_request()
        asked = (*request.add, *request.add_special, *request.rename.values())
        texts = (*(new_tokens.readable_form(each, old) for each in asked), *self._like.values())
        old.expect(chain.from_iterable(map(new_tokens.texts_to_split, texts)))
        repairs = Repairs(self._model, request.findings, self._restarts) if request.fix else None
        renames = self._rename()
        self._reinit()
        self._unsound = {*chain(*self._restarts.values())}
        added = self._new_entries()
        learned = self._learn(entry for _, entry in added)
        trim, trimmed = request.trim, None
        if trim:
            trimmed = plan_trim(self._model, trim, self._asked_to_keep(trim))
        kept = trimmed.kept if trimmed else None
        if added := self._without_cutters(added, kept):
            self._require_free_ids(added[0][0])

        old_ids = (
            range(self._full_rows if request.fix else self._old_rows) if kept is None else kept
        )
        place = {old_id: new_id for new_id, old_id in enumerate(kept or ())}
        tokens = old.tokens[:] if kept is None else [self._token(each) for each in kept]
        entries = {place.get(old_id, old_id): entry for old_id, entry in self._entries.items()}
        starts = {
            name: {
                place.get(old_id, old_id): RowStart(reason, self._pieces_of_row(old_id))
                for old_id, reason in restarts.items()
                if kept is None or old_id in place
            }
            for name, restarts in self._restarts.items()
        }
        new = [(entry, RowStart("added", self._pieces_of_text(text))) for text, entry in added]
        new += [(each.entry, each.start(old, self._unsound)) for each in learned]
        new_ids = list(islice(self._free_ids(tokens, place), len(new)))
        for token_id, (entry, start) in zip(new_ids, new, strict=True):
            entries[token_id] = entry
            for each in starts.values():
                each[token_id] = start
        tokens += [None] * (max(entries, default=-1) + 1 - len(tokens))
        for token_id, entry in entries.items():
            tokens[token_id] = entry.content

        rows = self._rounded(max(len(old_ids), len(tokens) if new else 0))
        for each in starts.values():
            each.update({i: RowStart("spare") for i in range(len(old_ids), rows) if i not in each})
        self._check_plan(entries, any(starts.values()) or kept is not None)
        plan = Plan(
            self._old_rows,
            rows,
            tokens,
            None if kept is None else np.array(kept, np.int64),
            renames,
            entries,
            starts,
            repairs.done if repairs else (),
            repairs.setting_changes if repairs else (),
            unpadded_rows=self._model.token_tensors.unpadded_rows,
            sets_sizes=request.fix or rows != self._old_rows,
            skipped=self._skipped,
            same_splits=trimmed.same_splits if trimmed else self._model.settings.input_texts(),
            likely_splits=trim.sample if trim else (),
            resplit_share=trimmed.resplit_share if trimmed else None,
        )
        if request.extend:
            plan = extension.extended(plan, old, request.extend, learned, new_ids[len(added) :])
        unstated = self._model.settings.unstated_ids(plan, old)
        return replace(plan, setting_changes=[*unstated, *plan.setting_changes])

    def _check_request(self) -> None:
        request, name = self._request, self._model.name
        if request.add or request.add_special or request.rename or request.trim:
            self._model.require_rewritable_tokens()
        sizes = {tensor.rows for tensor in self._tensors if not tensor.is_unpadded}
        sizes.add(self._full_rows)
        adds = request.add or request.add_special or request.extend
        resizes = adds or request.trim or request.multiple_of
        if len(sizes) > 1 and not request.fix and (resizes or request.reinit or request.reinit_in):
            # Where the missing rows lie in another tensor, a repair would be refused too.
            mended = Plan(min(sizes), self._full_rows, [], None, {}, {}, {})
            refuse_fixed_ids(self._model.contents, mended, name)
            shortest = min(self._tensors, key=lambda tensor: tensor.rows)
            raise EmbcliError(
                f"{quoted(shortest.name, 200)} in {name} has {counted(shortest.rows, 'row')}, and "
                f"the rest of the model needs {self._full_rows:,}",
                f"Add {option('fix', True)} to give it the missing rows.",
            )

    def _check_plan(self, entries: dict[int, TokenEntry], changes_rows: bool) -> None:
        model = self._model
        if unused := [token for token in self._like if token not in self._used_like]:
            raise EmbcliError(
                f"{option('like')} names {quoted(unused[0])}, which gets no new row in this edit",
                f"Pass that token to {option('add')} too, or to {option('reinit')} if it exists.",
            )
        if changes_rows:
            model.require_known_tensors(len(self._old.vocab))
        new_tokens.warn_of_bare_words(entries, self._old)

    def _token(self, old_id: int) -> str | None:
        return self._old.tokens[old_id] if old_id < len(self._old.tokens) else None

    def _id_of(self, item: int | str, keyword: str) -> int:
        """The old ID of an item. A renamed token may be given by its new name."""
        renamed = {entry.content: old_id for old_id, entry in self._entries.items()}
        found = item if isinstance(item, int) else renamed.get(item, self._old.find(item))
        if found is None or not 0 <= found < self._full_rows:
            what = f"the ID {item}" if isinstance(item, int) else f"the token {quoted(item)}"
            raise EmbcliError(
                f"{option(keyword)}: {self._model.name} does not have {what}",
                f"Its IDs are 0 to {self._full_rows - 1}, and `embcli show-table` lists them.",
            )
        return found

    def _rename(self) -> dict[str, str]:
        old, renames = self._old, {}
        for given, name in self._request.rename.items():
            old_id = old.find(given)
            old_id = self._id_of(given, "rename") if old_id is None else old_id
            token, text = str(old.tokens[old_id]), new_tokens.readable_form(name, old)
            self._entries[old_id] = new_tokens.renamed_entry(old_id, text, old)
            self._model.settings.require_no_name_in_code(token, old)
            renames[token] = self._entries[old_id].content
        taken = set()
        for name in renames.values():
            if name in taken or (name in old.ids and name not in renames):
                raise EmbcliError(f"{quoted(name)} is a token already", "Choose another new name.")
            taken.add(name)
        return renames

    def _reinit(self) -> None:
        for item in self._request.reinit:
            for restarts in self._restarts.values():
                restarts[self._id_of(item, "reinit")] = "reinitialised"
        for name, ids in self._request.reinit_in:
            if name is not None and name not in self._restarts:
                note(f"the rows of {quoted(name, 200)} do not belong to tokens, so they stay")
                continue
            # Tied copies are reinitialised together, and so are a head and its bias.
            untied = self._model.token_tensors.untied
            for each, restarts in self._restarts.items():
                if name is None or (each in untied) == (name in untied):
                    restarts.update(dict.fromkeys(ids, "reinitialised"))

    def _learn(self, added: Iterable[TokenEntry]) -> list[extension.LearnedToken]:
        if not (corpus := self._request.extend):
            return []
        learned = extension.learn_tokens(self._old, corpus, [*self._entries.values(), *added])
        self._require_free_ids(self._old.vocab.readable(learned[0].entry.content))
        self._also_keep.update(*(each.old_ids for each in learned))
        return learned

    def _asked_to_keep(self, trim: Trim) -> set[int]:
        old, ids = self._old, {*self._entries, *self._also_keep}
        for item in trim.keep:
            is_text = isinstance(item, str) and old.find(item) is None
            pieces = old.split(str(item)) if is_text else []
            ids.update(pieces or [self._id_of(item, "keep")])
        return ids

    def _require_free_ids(self, text: str) -> None:
        if reserved := self._model.settings.reserved_range(self._old):
            raise EmbcliError(
                f"cannot add {quoted(text)}: its ID would lie among the {reserved[1]}, because "
                f"{self._model.name} takes every ID after {reserved[0]} for one",
                "Fine-tune it on text with that word, which it can spell with the tokens it has.",
            )

    def _without_cutters(
        self, added: list[tuple[str, TokenEntry]], kept: list[int] | None
    ) -> list[tuple[str, TokenEntry]]:
        staying = None if kept is None else set(kept)
        cut = new_tokens.cutters((entry for _, entry in added), self._old, staying)
        reasons = []
        for text, entry in added:
            if entry.content not in cut:
                continue
            why = f"it would cut the token {quoted(cut[entry.content])} in pieces"
            if entry.added and entry.added.special:  # A template or a role may depend on it.
                raise EmbcliError(f"cannot add {quoted(text)}: {why}", "Spell it another way.")
            self._skipped[text] = why
            self._used_like.add(text)
            reasons.append(f"{quoted(text)} is skipped, since {why}")
        if reasons:
            warn(reasons[0] + (f" (and {len(reasons) - 1:,} more likewise)" if reasons[1:] else ""))
        return [(text, entry) for text, entry in added if entry.content not in cut]

    def _new_entries(self) -> list[tuple[str, TokenEntry]]:
        """Each token to add, as it reads and as it is stored. Existing ones are passed over."""
        old, request = self._old, self._request
        asked = dict.fromkeys(request.add, False) | dict.fromkeys(request.add_special, True)
        renamed = {entry.content: old_id for old_id, entry in self._entries.items()}
        names = set(renamed)
        new, existing = [], []
        for given, special in asked.items():
            text = new_tokens.readable_form(given, old)
            old_id = new_tokens.existing_id(text, special, old)
            if old_id in self._entries:  # It is being renamed, so its name is free.
                old_id = None
            if special and text in renamed:
                if renamed[text] not in old.vocab.special_ids:
                    self._entries[renamed[text]] = new_tokens.entry_for(text, True, old)
            elif old_id is not None and special and old_id not in old.vocab.special_ids:
                note(f"{quoted(text)} is a token already: it keeps its row, and becomes special")
                self._entries[old_id] = new_tokens.entry_for(text, True, old)
                self._also_keep.add(old_id)
            elif old_id is not None:
                existing.append(quoted(text))
                self._skipped[text] = "it is a token already"
                self._also_keep.add(old_id)
            elif (entry := new_tokens.entry_for(text, special, old)).content not in names:
                names.add(entry.content)
                new.append((text, entry))
        if existing:
            verb = "is a token" if len(existing) == 1 else "are tokens"
            warn(f"{listed(existing)} {verb} already, and will not be added again")
        return new

    def _free_ids(self, tokens: list[str | None], place: dict[int, int]) -> Iterator[int]:
        """Rows with no token come first, unless the settings give them a use."""
        named = {use.id for _, use in self._model.settings.ids(self._old) if use.kind != "optional"}
        if padding := self._model.contents.padding:
            named.add(-1 if padding.row is None else padding.row)
        in_use = {place[i] for i in named if i in place} if place else named
        in_use = {each for each in in_use if each < self._full_rows}
        spare = [token_id for token_id, token in enumerate(tokens) if token is None]
        return (each for each in chain(spare, count(len(tokens))) if each not in in_use)

    def _pieces_of_row(self, old_id: int) -> tuple[int, ...]:
        old, token = self._old, self._token(old_id)
        if old_id in self._entries:
            return self._pieces_of_text(self._entries[old_id].content)
        if token is not None and (text := old.vocab.readable(token, old_id)) in self._like:
            return self._pieces_of_text(text)
        return old.pieces_of_token(old_id, self._unsound)

    def _pieces_of_text(self, token: str) -> tuple[int, ...]:
        if token not in self._like:
            return self._old.pieces_of_text(token, self._unsound)
        self._used_like.add(token)
        if pieces := self._old.pieces_of_text(self._like[token], self._unsound):
            return pieces
        raise EmbcliError(
            f"{option('like')}: {quoted(self._like[token])} has no known token to start from",
            "Give other text.",
        )

    def _rounded(self, rows: int) -> int:
        rows += -rows % (self._request.multiple_of or 1)
        limits.TOKEN_ID.check(rows, option("multiple_of"), "Use a smaller number, such as 64.")
        return rows
