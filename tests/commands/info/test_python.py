import pytest
from safetensors.numpy import save_file

import embcli
from tests.commands.support import assert_same_as_command
from tests.support import TINY
from tests.tiny_models import model_files, values, write_folder


@pytest.mark.parametrize(
    ("source", "keywords", "arguments"),
    [
        (TINY, {}, []),
        (TINY, {"stats": True, "padding_idx": 2}, ["--stats", "--padding-idx", 2]),
        ("sample:vectors", {"stats": True}, ["--stats"]),
    ],
)
def test_the_function_and_the_command_agree(source, keywords, arguments):
    assert_same_as_command(embcli.info(source, **keywords), "info", source, *arguments)


def test_a_model(tmp_path):
    folder = write_folder(tmp_path / "model", model_files(values(6, 4)))
    result = embcli.info(folder)
    assert_same_as_command(result, "info", folder)
    assert [tensor.shape for tensor in result.tensors if tensor.chosen] == [[6, 4]]


def test_a_source_with_no_clear_table_names_the_keyword(tmp_path):
    path = tmp_path / "two.safetensors"
    save_file({"a": values(6, 4), "b": values(6, 4, seed=1)}, path)
    result = embcli.info(path)
    assert_same_as_command(result, "info", path)
    assert (result.rows, [tensor.name for tensor in result.tensors]) == (None, ["a", "b"])
    assert "tensor=" in str(result)
