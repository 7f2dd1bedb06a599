import shutil

import numpy as np
import pytest

import embcli
from tests.commands.support import assert_same_as_command
from tests.support import SAMPLES

VECTORS = SAMPLES / "vectors.txt"


@pytest.mark.parametrize(
    ("name", "keywords", "arguments"),
    [
        ("t.safetensors", {}, []),
        ("t.npy", {"match": "ing$", "dtype": "float16"}, ["--match", "ing$", "--dtype", "float16"]),
        ("t.txt", {"rows": range(2, 9), "to": "glove"}, ["--rows", "2:9", "--to", "glove"]),
    ],
)
def test_the_function_and_the_command_agree(tmp_path, name, keywords, arguments):
    path = tmp_path / name
    result = embcli.convert(VECTORS, output=path, **keywords)
    written = path.read_bytes()
    assert_same_as_command(result, "convert", VECTORS, "-o", path, "--force", *arguments)
    assert path.read_bytes() == written


def test_rows_are_written_in_the_order_given(tmp_path):
    embcli.convert(VECTORS, tmp_path / "t.npy", rows=[5, 2])
    assert np.array_equal(np.load(tmp_path / "t.npy"), embcli.open_table(VECTORS).lookup([5, 2]))


def test_errors_name_keywords_and_nothing_is_replaced(tmp_path):
    path = shutil.copy(VECTORS, tmp_path / "v.vec")
    with pytest.raises(embcli.EmbcliError, match="it is a source"):
        embcli.convert(path, path, force=True, rows=[0])
    with pytest.raises(embcli.EmbcliError, match="force=True"):
        embcli.convert(VECTORS, path, rows=[0])
    with pytest.raises(embcli.EmbcliError, match="Add to="):
        embcli.convert(path, tmp_path / "t.dat")
    with pytest.raises(embcli.EmbcliError, match="output= cannot be"):
        embcli.convert(path, None)
    assert path.read_bytes() == VECTORS.read_bytes()
