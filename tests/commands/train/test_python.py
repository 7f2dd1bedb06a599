import pytest
import torch

import embcli
from tests.commands.support import assert_same_as_command
from tests.support import TINY

TAGGED = "the\tDET\ncat\tNOUN\n\ncat\tNOUN\nsat\tVERB\n\nthe\tDET\ncat\tNOUN\nsat\tVERB\n"


@pytest.mark.parametrize(
    ("keywords", "arguments"),
    [
        ({"lr": 0.1, "weight_decay": 0.5}, ["--lr", 0.1, "--weight-decay", 0.5]),
        ({"held_out": 0, "freeze": True}, ["--held-out", 0, "--freeze"]),
    ],
)
def test_the_function_and_the_command_agree(write, tmp_path, keywords, arguments):
    data, path = write("data", TAGGED), tmp_path / "t.safetensors"
    result = embcli.train(TINY, data, output=path, epochs=2, **keywords)
    command = ("train", TINY, data, "-o", path, "--force", "--epochs", 2, *arguments)
    assert_same_as_command(result, *command)
    assert_same_as_command(embcli.trace(path, [[1, 2], [3]]), "trace", path, "[[1, 2], [3]]")


def test_a_live_layer_is_not_changed(write, tmp_path):
    layer = torch.nn.Embedding(3, 4)
    before, state = layer.weight.detach().clone(), torch.get_rng_state()
    tokens, path = ["the", "cat", "sat"], tmp_path / "tagger.bin"
    result = embcli.train(layer, write("data", TAGGED), path, to="safetensors", vocab=tokens)
    assert (result.mode, result.rows_moved, len(result.epochs)) == ("fine-tuned", 3, 10)
    assert torch.equal(layer.weight, before)
    assert torch.equal(torch.get_rng_state(), state)


def test_the_file_behind_an_open_table_is_never_replaced(write, tmp_path):
    path, data = tmp_path / "t.safetensors", write("data", TAGGED)
    embcli.build(TINY, path)
    before, table = path.read_bytes(), embcli.open_table(path)
    for call in (
        lambda: embcli.train(table, data, path, force=True),
        lambda: embcli.convert(table, path, force=True, rows=[1]),
        lambda: embcli.build(embcli.open_source(path), path, force=True),
        lambda: embcli.build(TINY, path, force=True, init_from=table),
        lambda: embcli.build(table, path, force=True, init_from="sample:vectors"),
    ):
        with pytest.raises(embcli.EmbcliError, match="it is a source"):
            call()
    assert path.read_bytes() == before


def test_errors_about_the_data_name_its_own_keywords(write, tmp_path):
    data = write("data", "猫\tNOUN\n".encode("shift_jis"))
    with pytest.raises(embcli.EmbcliError, match="data_encoding="):
        embcli.train(TINY, data, tmp_path / "t.safetensors")
    with pytest.raises(embcli.EmbcliError, match="the data cannot be a list"):
        embcli.train(TINY, [], tmp_path / "t.safetensors")
