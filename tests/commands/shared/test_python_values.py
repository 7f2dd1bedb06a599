"""What a Python caller passes in, and does with a result."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import embcli

VALUES = np.arange(8.0).reshape(4, 2)


@pytest.mark.parametrize("function", [embcli.lookup, embcli.show_table])
def test_writing_to_a_row_leaves_the_result_as_it_was(function):
    result = function(VALUES, [1])
    result[0].vector[:] = 9
    assert result.vectors.ravel().tolist() == [2, 3]


def test_pickled_rows_outlive_their_file(tmp_path):
    np.save(path := tmp_path / "t.npy", table := np.arange(6000.0).reshape(-1, 2))
    results = embcli.lookup(path, [[1], [2]]), embcli.show_table(path)
    results += embcli.lookup(path, [[1], [2, 3]]), embcli.similarity(path, [1, 2])
    sent, scores = list(map(pickle.dumps, results)), results[3].scores
    path.unlink()
    found, shown, ragged, similar = map(pickle.loads, sent)
    assert len(sent[0]) < table.nbytes / 4
    assert (found.ids, found.vectors.tolist()) == ([[1], [2]], [[[2, 3]], [[4, 5]]])
    shown[-1].vector[:] = shown.vectors[:] = 0
    assert (shown.vectors == table).all()
    assert [row.id for row in shown[5:7]] == [5, 6]
    assert (similar.scores == scores).all()
    with pytest.raises(embcli.EmbcliError):
        _ = ragged.vectors


def test_a_worker_can_return_neighbours():
    near = embcli.neighbors("sample:vectors", ["king"], center=True)
    sent = pickle.loads(pickle.dumps(near))
    assert (str(sent), sent.to_json()) == (str(near), near.to_json())


@pytest.mark.parametrize("dtype", [torch.float16, np.float16, np.dtype("f2")])
def test_keywords_take_the_objects_of_torch_and_numpy(dtype):
    result = embcli.compare_onehot(
        VALUES, [1], dtype=dtype, device=torch.device("cpu"), ids=np.True_, text=None
    )
    assert result.dtype == "float16"


def test_a_data_frame_of_items_gives_its_cells():
    assert embcli.lookup(VALUES, pd.DataFrame([[3, 2], [1, 1]])).ids == [[3, 2], [1, 1]]


def test_words_that_become_unknown_unasked_are_a_warning(recwarn):
    embcli.lookup("sample:vocab", text="The cat", missing="unk")
    assert not recwarn
    with pytest.warns(embcli.EmbcliWarning, match="'The'; try lowercase=True"):
        embcli.lookup("sample:vocab", text="The cat")


def test_a_printed_list_of_parameters_is_a_source():
    layer = nn.Embedding.from_pretrained(torch.arange(120.0).view(4, 30), freeze=False)
    assert embcli.open_table(str([*layer.parameters()])).lookup(3).tolist() == [*range(90, 120)]


def test_a_name_that_is_too_long_is_an_error_of_embcli():
    with pytest.raises(embcli.EmbcliError, match="too long"):
        embcli.open_table("x" * 300)


def test_a_sources_vocabulary_lists_its_tokens():
    assert list(embcli.open_source("sample:tiny").vocab) == ["<pad>", "the", "cat", "sat"]
