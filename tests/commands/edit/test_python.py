import numpy as np
import pytest

import embcli
from tests.commands.support import assert_same_as_command
from tests.support import run, same_bits, save_table

TOKENS = ["<pad>", "<unk>", "new", "york", "cat", "dog", "7"]
VALUES = np.random.default_rng(0).normal(size=(7, 4)).astype(np.float32)


@pytest.fixture
def table(tmp_path):
    return save_table(tmp_path / "table.safetensors", VALUES, TOKENS, 0)


@pytest.mark.parametrize(
    ("keywords", "arguments"),
    [
        ({"add": "new_york"}, ["--add", "new_york"]),
        ({"add": ["a=b"], "like": {"a=b": "cat"}}, ["--add", "a=b", "--like", "a=b=cat"]),
        ({"rename": {"dog": "hound"}}, ["--rename", "dog=hound"]),
        ({"reinit": [2, "cat"]}, ["--reinit", 2, "--reinit", "cat"]),
        ({"fix": True, "multiple_of": 4}, ["--fix", "--multiple-of", 4]),
        ({"trim_to": "sample:batch", "keep": 3}, ["--trim-to", "sample:batch", "--keep", 3]),
    ],
)
def test_the_function_and_the_command_agree(table, keywords, arguments):
    result = embcli.edit(table, dry_run=True, **keywords)
    assert_same_as_command(result, "edit", table, "--dry-run", *arguments)
    assert list(table.parent.iterdir()) == [table]


def test_a_string_of_digits_is_a_token_in_python_and_an_id_on_the_command_line(table):
    assert [row.id for row in embcli.edit(table, reinit="7", dry_run=True).changes] == [6]
    run("edit", table, "--reinit", 7, "--dry-run").fails("the ID 7")


@pytest.mark.parametrize("name", ["folder", "new.safetensors"])
def test_a_saved_table_is_edited_into_a_folder_or_a_file(table, write, name):
    out, corpus = table.with_name(name), write("corpus.txt", "dog dog cat york\n")
    changes = {"add": ["new york", "yak"], "rename": {"dog": "hound"}}
    embcli.edit(embcli.open_table(table), out, trim_to=corpus, min_count=2, keep="cat", **changes)
    new = embcli.open_table(out)
    assert list(new.vocab.tokens) == ["<pad>", "<unk>", "cat", "hound", "new york", "yak"]
    assert new.padding_idx == 0
    assert same_bits(new.lookup([0, 1, 2, 3]), VALUES[[0, 1, 4, 5]])
    np.testing.assert_allclose(new.lookup(4), VALUES[2:4].mean(0), atol=1e-6)
    np.testing.assert_allclose(new.lookup(5), VALUES.mean(0), atol=0.05)
    assert (out / "id_map.json" if out.is_dir() else out.with_name("new.id_map.json")).exists()


def test_a_saved_tagger_stays_with_its_table(tmp_path):
    old, new = tmp_path / "old.safetensors", tmp_path / "new.safetensors"
    run("train", "sample:vocab", "sample:tagged", "--epochs", 1, "-o", old).ok()
    embcli.edit(old, new, add="yak")
    before, after = (embcli.open_source(path) for path in (old, new))
    assert after.contents.metadata["embcli.tagger"] == before.contents.metadata["embcli.tagger"]
    layers = [name for name in before.tensors if name != "weight"]
    assert layers
    for name in layers:
        assert same_bits(after.tensors[name].to_array(), before.tensors[name].to_array())


def test_errors_name_keywords(table):
    with pytest.raises(embcli.EmbcliError, match="dry_run=True"):
        embcli.edit(table, add="yak")
    with pytest.raises(embcli.EmbcliError, match="min_count= can have no effect"):
        embcli.edit(table, add="yak", min_count=2, dry_run=True)
