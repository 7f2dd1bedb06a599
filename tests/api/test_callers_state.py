"""An answer depends on the call alone: not on the caller's torch settings, or on other threads."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import embcli

VALUES = np.arange(8.0).reshape(4, 2)


def answers(seed=0):
    compared = embcli.compare_onehot("sample:tiny", [1, 0], seed=seed)
    return [
        embcli.padding("sample:tiny", lstm=True, sparse=True, seed=seed).to_json(),
        embcli.trace("sample:tiny", [1, 2], seed=seed).to_json(),
        embcli.patches("sample:shapes", dim=4, seed=seed).to_json(),
        (compared.equal, compared.onehot_output.tolist(), list(compared.gradients)),
    ]


@contextmanager
def float64_by_default():
    torch.set_default_dtype(torch.float64)
    try:
        yield
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(
    "setting",
    [
        torch.no_grad,
        torch.inference_mode,
        float64_by_default,
        lambda: torch.autocast("cpu"),
        lambda: torch.device("meta"),
    ],
    ids=["no_grad", "inference_mode", "float64", "autocast", "meta"],
)
def test_torch_settings_change_no_answer(setting):
    with setting():
        inside = answers()
    assert inside == answers()


def test_threads_keep_their_own_seeds_and_leave_the_callers():
    state = torch.get_rng_state()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(answers, range(8))) == [answers(seed) for seed in range(8)]
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("function", [embcli.lookup, embcli.show_table])
def test_writing_to_a_row_leaves_the_result_as_it_was(function):
    result = function(VALUES, [1])
    result[0].vector[:] = 9
    assert result.vectors.ravel().tolist() == [2, 3]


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


def test_a_layers_max_norm_is_not_dropped_in_silence():
    layer = nn.Embedding.from_pretrained(torch.tensor(VALUES), max_norm=1.5)
    for function in (embcli.lookup, embcli.compare_onehot):
        with pytest.warns(embcli.EmbcliWarning, match=r"pass max_norm=1\.5"):
            function(layer, [3])
    advised = embcli.lookup(layer, [3], max_norm=1.5).vectors
    np.testing.assert_allclose(advised, layer(torch.tensor([[3]])))


def test_words_that_become_unknown_unasked_are_a_warning(recwarn):
    embcli.lookup("sample:vocab", text="The cat", missing="unk")
    assert not recwarn
    with pytest.warns(embcli.EmbcliWarning, match="'The'; try lowercase=True"):
        embcli.lookup("sample:vocab", text="The cat")


def test_a_sources_vocabulary_lists_its_tokens():
    assert list(embcli.open_source("sample:tiny").vocab) == ["<pad>", "the", "cat", "sat"]
