"""--extend-from, against a plain continued BPE, and as transformers and SentencePiece load it."""

import json
import random
import shutil
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import save_file
from tokenizers import Tokenizer

import embcli
from embcli.analysis.tokenising import SplitTexts
from embcli.commands.edit import extension, extension_corpus
from embcli.commands.edit.pair_merging import commonest_pairs
from tests.commands.edit import models
from tests.commands.edit.models import BART, BERT, GPT2, LLAMA, OLD_BERT, PHI, T5, load, settings
from tests.commands.edit.test_proof import in_json, spoil  # noqa: F401
from tests.support import SAMPLES, run, save_table


def language(vowels, consonants, space, lines=700):
    """Made-up words whose frequencies fall as real ones do."""
    rng = random.Random(0)
    syllables = [first + second for first in consonants for second in vowels]
    words = ["".join(rng.choices(syllables, k=rng.randint(1, 3))) for _ in range(150)]
    weights = [1 / rank for rank in range(1, 151)]
    return [space.join(rng.choices(words, weights, k=9)) + "." for _ in range(lines)]


CYRILLIC, UNSPACED = language("аеїоу", "бдклмнщ", " "), language("のはが", "日本語東京人学", "")
LATIN = language("aeiou", "bdklmnt", " ")
ODD_TEXT = [
    "",
    "  two  spaces\n\tand a tab ",
    "<0x41> ## </w> 2024",
    "Größe 🙂",
    *models.OTHER_TEXT,
]
TRAINING, UNSEEN = slice(600), slice(600, None)


@pytest.fixture
def extend(write, out):
    def extended(source, lines, count, *options):
        corpus = write("language.txt", "\n".join(lines[TRAINING]))
        asked = ("--extend-from", corpus, "--new-tokens", count, *options)
        return run("edit", source, "-o", out, *asked, "--format", "json").ok().json()

    return extended


def tokenizer_of(folder):
    return transformers.AutoTokenizer.from_pretrained(folder)


def ids(tokenizer, texts):
    return tokenizer(texts, add_special_tokens=False)["input_ids"]


def length(tokenizer, texts):
    return sum(map(len, ids(tokenizer, texts)))


def joined(word, pair, made):
    result = []
    for symbol in word:
        if result and (result[-1], symbol) == pair:
            result[-1] = made
        else:
            result.append(symbol)
    return tuple(result)


def plain_bpe(words, first_id):
    """Count adjacent pairs, join the commonest, and repeat. Yields each pair and its count."""
    for made in range(first_id, first_id + 10_000):
        pairs = Counter()
        for word, count in words.items():
            for pair in pairwise(word):
                pairs[pair] += count
        if not pairs:
            return
        pair = min(pairs, key=lambda pair: (-pairs[pair], pair))
        yield pair, made
        words = Counter({joined(word, pair, made): count for word, count in words.items()})


def split_words(tokenizer, texts):
    words = Counter()
    for encoding in tokenizer(texts, add_special_tokens=False).encodings:
        numbered = list(zip(encoding.word_ids, encoding.ids, strict=True))
        words.update(tuple(i for n, i in numbered if n == word) for word in {*encoding.word_ids})
    return words


@pytest.mark.parametrize("lines", [CYRILLIC, UNSPACED[:150] * 4 + UNSPACED[600:]], ids=["uk", "ja"])
def test_it_saves_as_much_as_plain_continued_bpe(saved, extend, out, lines):
    report = extend(saved(GPT2), lines, 60)
    old, new = tokenizer_of(saved(GPT2)), tokenizer_of(out)
    unseen = split_words(old, lines[UNSEEN])
    merges = plain_bpe(split_words(old, lines[TRAINING]), len(old))
    for _, (pair, made) in zip(range(60), merges, strict=False):
        unseen = {joined(word, pair, made): count for word, count in unseen.items()}
    before, plain = length(old, lines[UNSEEN]), sum(len(w) * n for w, n in unseen.items())
    after = length(new, lines[UNSEEN])
    assert plain < 0.6 * before
    assert abs(after - plain) < 0.01 * before
    assert report["held_out"]["saving"] == pytest.approx(1 - after / before, abs=0.03)


def test_whole_stretches_are_held_out_and_no_copy_of_what_is_learned(monkeypatch):
    monkeypatch.setattr(extension_corpus, "_MOST_HELD_OUT", 30_000)
    lines = [f"line {n:05} of its document" if n % 3 else "a notice" for n in range(60_000)]
    divider = extension_corpus._Divider()
    learned = [*divider.to_learn(lines[:30_000]), *divider.to_learn(lines[30_000:])]
    held = divider.held_out
    assert Counter([*learned, *held]) == Counter(lines)
    assert 0.01 < len(held) / len(lines) < 0.05
    assert {*held}.isdisjoint(learned)
    numbers = [int(line.split()[1]) for line in held]
    assert sum(b - a > 2 for a, b in pairwise(numbers)) < len(held) / 20


def test_the_merges_are_exactly_those_of_plain_bpe():
    rng = random.Random(1)
    words = Counter(tuple(rng.sample(range(9), rng.randint(1, 6))) for _ in range(200))
    split = SplitTexts(np.concatenate(list(words)), np.array(list(map(len, words))))
    merges = commonest_pairs(split, np.array(list(words.values())), 9, lambda *pair: True)
    assert [((each.left, each.right), each.made) for each in merges] == list(plain_bpe(words, 9))


def test_a_run_of_one_token_is_joined_from_the_left():
    split = SplitTexts(np.array([0] * 5 + [0] * 2), np.array([5, 2]))
    merges = commonest_pairs(split, np.array([3, 1]), 1, lambda *pair: True)
    assert list(merges) == [(0, 0, 1, 7), (1, 0, 2, 3), (1, 2, 3, 3)]


@pytest.mark.parametrize(
    ("kind", "lines"),
    [
        *((kind, CYRILLIC) for kind in (BART, LLAMA, PHI, T5, BERT, OLD_BERT)),
        *((kind, UNSPACED) for kind in (LLAMA, T5)),
        *((kind, LATIN) for kind in (LLAMA, T5, PHI)),
    ],
    ids=lambda value: value if isinstance(value, str) else ascii(value[0][0]),
)
def test_every_family_learns_a_language_and_loses_nothing(saved, extend, out, kind, lines):
    report = extend(saved(kind), lines, 120)
    old, (new, model) = tokenizer_of(saved(kind)), load(out)
    assert len(new) == len(old) + 120 == len(old) + len(report["changes"])
    assert old.get_vocab().items() <= new.get_vocab().items()
    assert "extension" in report["proved"]

    unseen = ids(new, lines[UNSEEN])
    assert not any(new.unk_token_id in each for each in unseen)
    assert sum(map(len, unseen)) < 0.45 * len("".join(lines[UNSEEN]))
    assert models.run_model(model, unseen[0])[0].isfinite().all()
    texts = [*ODD_TEXT, *lines[UNSEEN], *LATIN[:50]]
    for was, now in zip(ids(old, texts), ids(new, texts), strict=True):
        if old.unk_token_id not in was:
            assert new.decode(now) == old.decode(was)
            assert len(now) <= len(was) or kind in (BERT, OLD_BERT)
    before, after = models.tensors_in(saved(kind)), models.tensors_in(out)
    table = next(name for name in before if name.endswith(models.TABLE_NAMES))
    assert models.same_bits(after[table][: len(old)], before[table][: len(old)])


def test_rows_start_as_those_of_added_words_do(saved, extend, out, tmp_path):
    changes = extend(saved(LLAMA), LATIN, 40)["changes"]
    firsts = Counter(each["made_from"][0] for each in changes)
    words = [each for each in changes if each["token"][0] == "▁" and each["token"][3:]]
    word = min(words, key=lambda each: firsts[each["made_from"][0]])
    added = embcli.edit(saved(LLAMA), tmp_path / "added", add=word["token"]).changes[0]
    assert added.made_from == word["made_from"]
    learned, by_name = models.tensors_in(out), models.tensors_in(tmp_path / "added")
    table, head = "model.embed_tokens.weight", "lm_head.weight"
    assert models.same_bits(learned[table][word["id"]], by_name[table][added.id])
    assert torch.cosine_similarity(learned[head][word["id"]], by_name[head][added.id], 0) > 0.98


def test_many_tokens_with_one_first_piece_do_not_all_copy_its_head_row(saved, extend, out):
    changes = extend(saved(LLAMA), CYRILLIC, 60)["changes"]
    crowd = [each for each in changes if each["made_from"][0] == "<0xD0>"]
    assert len(crowd) > 20
    head = models.tensors_in(out)["lm_head.weight"].float()
    known = tokenizer_of(out).get_vocab()
    for each in crowd:
        mean = head[[known[piece] for piece in each["made_from"]]].mean(0)
        assert torch.cosine_similarity(head[each["id"]], mean, 0) > 0.999


@pytest.mark.parametrize("kind", [GPT2, T5, LLAMA])
def test_no_new_row_is_a_copy_of_another(saved, extend, out, kind):
    extend(saved(kind), [f"{line} xxxx" for line in CYRILLIC], 150)
    assert "duplicate-rows" not in {each.code for each in embcli.check(out).findings}


def test_digits_stay_apart_if_the_stored_tokenizer_parts_them(copy_of, extend):
    """transformers runs this class without that step, and other programs run it with it."""
    steps = settings(source := copy_of(GPT2), "tokenizer.json")["pre_tokenizer"]
    steps = [{"type": "Digits", "individual_digits": True}, steps]
    splitter = {"type": "Sequence", "pretokenizers": steps}
    models.change_settings(source, "tokenizer.json", pre_tokenizer=splitter)
    changes = extend(source, [f"{line} 2024" for line in LATIN], 30)["changes"]
    assert len(changes) == 30
    assert set("024").isdisjoint("".join(each["token"] for each in changes))


def test_a_saved_table_is_extended_with_its_tokenizer(saved, write, tmp_path):
    table, new = tmp_path / "old.safetensors", tmp_path / "new.safetensors"
    embcli.convert(saved(GPT2), table)
    embcli.edit(table, new, extend_from=write("a.txt", "\n".join(CYRILLIC)), new_tokens=50)
    before, after = (embcli.lookup(each, text=CYRILLIC[0]).ids[0] for each in (table, new))
    assert 2 * len(after) < len(before)


def test_vocab_json_and_merges_txt_keep_in_step(copy_of, extend, out):
    source = copy_of(GPT2)
    Tokenizer.from_file(str(source / "tokenizer.json")).model.save(str(source))
    extend(source, CYRILLIC, 50)
    expected = ids(tokenizer_of(out), CYRILLIC[UNSEEN])
    (out / "tokenizer.json").unlink()
    assert ids(tokenizer_of(out), CYRILLIC[UNSEEN]) == expected
    assert max(map(max, expected)) == settings(out)["vocab_size"] - 1


@pytest.mark.parametrize("also", [(), ("--add-special", "<|eot|>", "--trim-to", "-")])
def test_a_sentencepiece_model_keeps_in_step(saved, write, tmp_path, out, also):
    sentencepiece = pytest.importorskip("sentencepiece")
    (source := tmp_path / "source").mkdir()
    models.save_pieces(source)
    (source / "tokenizer_config.json").write_text('{"tokenizer_class": "LlamaTokenizer"}')
    shutil.copy(saved(LLAMA) / "config.json", source)
    models.change_settings(source, vocab_size=420)
    save_file({"model.embed_tokens.weight": torch.randn(420, 16)}, source / "model.safetensors")
    corpus = write("both.txt", "\n".join(CYRILLIC[:200] + LATIN[:200]))
    asked = ("--extend-from", corpus, "--new-tokens", 150, *also)
    run("edit", source, "-o", out, *asked, stdin=models.CORPUS[0]).ok()
    pieces = sentencepiece.SentencePieceProcessor(str(out / "tokenizer.model"))
    texts = [*CYRILLIC[UNSEEN], *LATIN[UNSEEN], *models.CORPUS]
    assert len(pieces) == settings(out)["vocab_size"]
    assert pieces.encode(texts) == ids(tokenizer_of(out), texts)
    assert pieces.decode(pieces.encode(texts)) == texts


def _as_it_stands(source, change):
    (source / "tokenizer.json").write_bytes(
        in_json(change)((source / "tokenizer.json").read_bytes())
    )
    models.change_settings(source, "tokenizer_config.json", tokenizer_class="TokenizersBackend")
    models.change_settings(source, model_type="mistral")
    return Tokenizer.from_file(str(source / "tokenizer.json"))


def test_with_ignore_merges_no_merge_makes_a_token_that_is_there(copy_of, extend, out):
    def change(document):
        model = document["model"]
        model["vocab"]["Ð°"] = model["vocab"].pop("".join(model["merges"].pop()))
        model.update(ignore_merges=True, merges=list(map(" ".join, model["merges"])))

    old = _as_it_stands(source := copy_of(GPT2), change)
    extend(source, CYRILLIC, 50)
    new, merges = Tokenizer.from_file(str(out / "tokenizer.json")), settings(out, "tokenizer.json")
    assert new.get_vocab_size() == old.get_vocab_size() + 50
    assert "Ð °" not in merges["model"]["merges"]
    assert new.encode("а").ids == old.encode("а").ids
    for text in CYRILLIC[UNSEEN]:
        assert len(new.encode(text)) < len(old.encode(text))
        assert new.decode(new.encode(text).ids) == text


def test_text_that_reads_like_a_byte_or_a_special_token_is_not_learned(saved, extend, out):
    lines = [f"<0xc4> <|end|>x{n % 7}  {n % 13}9\nend" for n in range(300)]
    tokens = [each["token"] for each in extend(saved(LLAMA), lines, 100)["changes"]]
    assert "▁<0xc4>" in tokens
    assert not [each for each in tokens if each == "<0xc4>" or "|" in each]
    new = tokenizer_of(out)
    assert new.decode(ids(new, "a\n<0xc4>")) == "a\n<0xc4>"


def test_it_combines_with_the_other_steps(saved, extend, corpus, out):
    word = " " + Counter(" ".join(CYRILLIC).split()).most_common(1)[0][0]
    others = ("--trim-to", corpus, "--add", word, "--rename", "<|endoftext|>=<|stop|>")
    report = extend(saved(GPT2), CYRILLIC + LATIN, 80, *others, "--multiple-of", 16)
    old, new = tokenizer_of(saved(GPT2)), load(out)[0]
    assert Counter(each["change"] for each in report["changes"])["added"] == 81
    assert report["rows_removed"] > 0 == report["rows_after"] % 16
    assert {"splits", "extension"} <= {*report["proved"]}
    assert [*map(new.tokenize, models.CORPUS)] == [*map(old.tokenize, models.CORPUS)]
    assert (new.eos_token, len(ids(new, word))) == ("<|stop|>", 1)
    assert length(new, CYRILLIC[UNSEEN]) < 0.4 * length(old, CYRILLIC[UNSEEN])


def test_it_extends_a_tokenizer_that_was_swapped_in(saved, extend, out):
    extend(saved(LLAMA), CYRILLIC, 50, "--swap-tokenizer", saved(GPT2))
    donor, new = tokenizer_of(saved(GPT2)), load(out)[0]
    assert len(new) == len(donor) + 50
    assert new.decode(ids(new, CYRILLIC[-1])) == CYRILLIC[-1]
    assert 2 * length(new, CYRILLIC[UNSEEN]) < length(donor, CYRILLIC[UNSEEN])


def test_a_trim_keeps_what_the_new_tokens_are_made_of(saved, write, tmp_path):
    asked = {"extend_from": write("a.txt", "\n".join(models.TEXT * 2)), "new_tokens": 30}
    whole = embcli.edit(saved(GPT2), dry_run=True, **asked)
    embcli.edit(saved(GPT2), tmp_path / "out", trim_to=write("b.txt", "xyz"), **asked)
    split = Tokenizer.from_file(str(tmp_path / "out" / "tokenizer.json")).model.tokenize
    assert [len(split(each.token)) for each in whole.changes] == [1] * 30


def test_a_corpus_too_large_to_keep_is_sampled_and_loses_no_character(
    saved, write, out, monkeypatch
):
    corpus = write("ja.txt", "\n".join(UNSPACED))
    asked = {"extend_from": [corpus], "new_tokens": 90}
    monkeypatch.setattr(extension_corpus, "_MOST_BYTES", 16_000)
    rare = write(
        "rare.txt", "\n".join(line + chr(0x3400 + n) for n, line in enumerate(UNSPACED[:9]))
    )
    asked["extend_from"].insert(0, rare)
    sampled = embcli.edit(saved(T5), out, **asked)
    monkeypatch.undo()
    exact = embcli.edit(saved(T5), dry_run=True, **asked)
    assert sampled.changes != exact.changes
    assert {chr(0x3400 + n) for n in range(9)} <= {each.token for each in sampled.changes}
    assert sampled.held_out.tokens_before == exact.held_out.tokens_before


def test_sampled_words_keep_their_share_of_the_counts():
    words = extension_corpus._WordCounts(most_bytes=20_000)
    for start in range(0, 20_000, 500):
        words.add([f"the rare{n}" for n in range(start, start + 500)])
    assert len("".join(words.counts)) <= 20_000
    assert words.counts.pop("the") == 20_000
    assert words.counts.total() == pytest.approx(20_000, rel=0.1)


def test_the_report_gives_the_saving_and_the_unknown_tokens(saved, write):
    records = "".join(json.dumps({"body": line, "n": "x"}) + "\n" for line in CYRILLIC)
    asked = ("edit", saved(T5), "--dry-run", "--new-tokens", 99, "--extend-from")
    text = run(*asked, write("a.jsonl", records), "--field", "body").ok().out
    assert "% fewer tokens" in text
    assert " -> 0." in text
    small = run(*asked, "-", stdin="добре дуже").ok()
    assert "too small to hold text out" in small.out
    assert "too small for 99 new tokens" in small.err


def test_what_has_no_meaning_is_refused(saved, write, tmp_path, out):
    corpus, edit = write("a.txt", "the the\n"), ("edit", saved(GPT2), "-o", out)
    run(*edit, "--extend-from", corpus).fails("how many", "--new-tokens")
    run(*edit, "--fix", "--new-tokens", 5).fails("--new-tokens", "--extend-from")
    run(*edit, "--extend-from", write("b.txt", "a\n"), "--new-tokens", 5).fails("no word")
    save_table(table := tmp_path / "t.safetensors", np.eye(2, dtype=np.float32), ["a", "b"])
    asked = ("--extend-from", SAMPLES / "tagged.txt", "--new-tokens", 5, "--dry-run")
    run("edit", table, *asked).fails("whole words", "--add-file")
    assert not out.exists()


@pytest.mark.parametrize(
    ("kind", "change", "fault"),
    [
        (GPT2, lambda model: model["merges"].insert(0, model["merges"].pop()), "out of its place"),
        (GPT2, lambda model: model["merges"].pop(), "out of its place"),
        (T5, lambda model: model["vocab"][9].__setitem__(1, -1.0), "old scores"),
        (T5, lambda model: model["vocab"].insert(9, model["vocab"].pop()), "would not have the ID"),
    ],
)
def test_the_proof_reads_what_was_written(saved, spoil, write, out, kind, change, fault):  # noqa: F811
    spoil("tokenizer.json", in_json(lambda document: change(document["model"])))
    asked = ("--extend-from", write("a.txt", "\n".join(LATIN)), "--new-tokens", 20)
    run("edit", saved(kind), "-o", out, *asked).fails("cannot prove", fault)
    assert not out.exists()


def test_the_proof_finds_stale_merges(copy_of, spoil, write, out):  # noqa: F811
    source = copy_of(GPT2)
    Tokenizer.from_file(str(source / "tokenizer.json")).model.save(str(source))
    spoil("merges.txt", lambda data: (source / "merges.txt").read_bytes())
    asked = ("--extend-from", write("a.txt", "\n".join(LATIN)), "--new-tokens", 20)
    run("edit", source, "-o", out, *asked).fails("cannot prove", "merges.txt")


def test_the_proof_finds_a_token_that_harms_text(saved, write, monkeypatch):
    def edit(kind, text):
        asked = ("--extend-from", write("a.txt", text), "--new-tokens", 40, "--dry-run")
        return run("edit", saved(kind), *asked)

    monkeypatch.setattr(extension, "_SCORE_MARGIN", 50)
    edit(T5, "\n".join(LATIN + models.TEXT)).fails("cannot prove", "would take")
    monkeypatch.setattr(extension._Learner, "_may_join", lambda *arguments: True)
    edit(LLAMA, " ".join(f"{a}<0xc4>{a}" for a in "abcdefgh") + "\n<0xc4>").fails(
        "cannot prove", "would decode as"
    )
