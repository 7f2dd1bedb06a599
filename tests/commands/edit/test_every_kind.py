"""What must hold after an edit, for each kind of model, as transformers loads the result."""

import pytest
import torch

from tests.commands.edit import models
from tests.commands.edit.models import CORPUS, OTHER_TEXT, load, run_model, same_bits, tensors_in
from tests.support import run

pytestmark = pytest.mark.parametrize("kind", models.KINDS)


def edit(source, out, *arguments):
    return run("edit", source, "-o", out, *arguments, "--format", "json").ok().json()


def assert_old_values_kept(source, out, rows_of):
    """`rows_of(old, new)` gives the parts to compare, for a tensor with a row for each token."""
    old, new = tensors_in(source), tensors_in(out)
    assert old.keys() == new.keys()
    rows = max(old[name].shape[0] for name in old if name.endswith(models.TABLE_NAMES))
    for name in old:
        if rows in old[name].shape:
            assert same_bits(*rows_of(old[name].squeeze(0), new[name].squeeze(0))), name
        else:
            assert same_bits(old[name], new[name]), name


def test_added_tokens_get_one_id_each_and_nothing_else_changes(saved, kind, out):
    source = saved(kind)
    before = models.fingerprint(source)
    asked = ["--add", " catbird", "--add", " zebrafowl", "--add-special", "<|bar|>"]
    edit(source, out, *asked, "--multiple-of", 8)
    (old_tokenizer, old_model), (tokenizer, model) = load(source), load(out)
    count, rows = len(old_tokenizer), model.get_input_embeddings().num_embeddings
    assert (len(tokenizer), rows % 8) == (count + 3, 0)
    assert count + 3 <= rows < count + 3 + 8
    assert models.fingerprint(source) == before
    assert_old_values_kept(source, out, lambda old, new: (old[:count], new[:count]))

    assert tokenizer(models.TEXT).input_ids == old_tokenizer(models.TEXT).input_ids
    text = "the catbird saw a zebrafowl, and sat"
    ids = tokenizer.encode(text, add_special_tokens=False)
    assert [each for each in ids if each >= count] == [count, count + 1]
    if kind != models.PHI:  # Its decoder puts a space only after a piece that ends a word.
        assert tokenizer.decode(ids) == text
    assert tokenizer.encode("<|bar|>", add_special_tokens=False) == [count + 2]
    assert "<|bar|>" in tokenizer.all_special_tokens

    pieces = old_tokenizer.encode(" catbird", add_special_tokens=False)
    assert len(pieces) > 1
    table, head = model.get_input_embeddings().weight, model.get_output_embeddings()
    torch.testing.assert_close(table[count], table[pieces].float().mean(0).to(table.dtype))
    is_tied = old_model.get_output_embeddings().weight is old_model.get_input_embeddings().weight
    assert (head.weight is table) == is_tied
    if not is_tied:
        assert same_bits(head.weight[count], head.weight[pieces[0]])
    if head.bias is not None:
        expected = head.bias[pieces].mean() if is_tied else head.bias[pieces[0]]
        torch.testing.assert_close(head.bias[count], expected)

    ids = old_tokenizer.encode(CORPUS[0])
    logits = run_model(model, ids)[0].float()
    torch.testing.assert_close(logits[:, :count], run_model(old_model, ids)[0][:, :count].float())
    assert (logits[:, count + 3 :] < logits[:, :count].max(1, keepdim=True).values).all()


def test_a_trimmed_model_computes_the_same_on_its_corpus(saved, kind, corpus, out):
    source = saved(kind)
    report = edit(source, out, "--trim-to", corpus)
    (old_tokenizer, old_model), (tokenizer, model) = load(source), load(out)
    new_id = {int(old): new for old, new in models.settings(out, "id_map.json").items()}
    kept = list(new_id)
    assert report["rows_after"] == len(kept) == len(tokenizer) < len(old_tokenizer) - 20
    assert report["bytes_after"] == sum(path.stat().st_size for path in out.iterdir())
    assert_old_values_kept(source, out, lambda old, new: (old[kept], new))
    assert tokenizer.convert_ids_to_tokens(range(len(kept))) == old_tokenizer.convert_ids_to_tokens(
        kept
    )

    for text in CORPUS:
        old_ids, ids = old_tokenizer.encode(text), tokenizer.encode(text)
        assert ids == [new_id[each] for each in old_ids]
    (old_logits, old_states), (logits, states) = (
        run_model(old_model, old_ids),
        run_model(model, ids),
    )
    assert torch.equal(states, old_states)
    torch.testing.assert_close(logits, old_logits[:, kept])

    for text in (*OTHER_TEXT, "naïve 東京 ☃"):
        old_text = old_tokenizer.decode(old_tokenizer.encode(text))
        assert tokenizer.decode(tokenizer.encode(text)) == old_text
    for settings in ("config", "generation_config"):
        old, new = (getattr(each, settings, None) for each in (old_model, model))
        for key in ("bos_token_id", "eos_token_id", "pad_token_id", "image_token_index"):
            if (value := getattr(old, key, None)) is not None:
                expected = list(map(new_id.get, value)) if type(value) is list else new_id[value]
                assert getattr(new, key) == expected
