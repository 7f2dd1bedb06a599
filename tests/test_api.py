import subprocess
import sys
from importlib.resources import files

import numpy as np
import pytest
import torch

import embcli
from tests.support import TINY, same_bits, save_table


@pytest.fixture
def table():
    return embcli.open_table(TINY, dim=5)


def test_lookup_is_nn_embeddings(table):
    torch.manual_seed(0)
    layer = torch.nn.Embedding(4, 5, 0).requires_grad_(False)
    for ids in (2, [1, 2], [[0, 1], [2, 3]], np.array([[3]]), torch.tensor([[[1, 1]]])):
        assert same_bits(table.lookup(ids), layer(torch.as_tensor(ids)))
    assert same_bits(table.lookup([["the", "cat"]]), layer(torch.tensor([[1, 2]])))
    assert table.lookup([]).shape == (0, 5)


def test_to_torch_is_a_trainable_layer_with_the_padding_id(table):
    layer = table.to_torch()
    assert isinstance(layer, torch.nn.Embedding)
    assert (layer.padding_idx, layer.weight.requires_grad) == (0, True)
    assert same_bits(layer.weight.detach(), table.lookup([0, 1, 2, 3]))
    assert not table.to_torch(freeze=True).weight.requires_grad
    assert embcli.open_table(TINY, dtype="bfloat16").to_torch().weight.dtype == torch.bfloat16


@pytest.mark.parametrize("items", [[4], [-1], ["dog"], [1.0], [True], [[1, 2], [3]]])
def test_bad_items_raise_embclis_error(table, items):
    with pytest.raises(embcli.EmbcliError):
        table.lookup(items)


def test_missing_items(table):
    assert not table.lookup(["dog"], missing="zero").any()
    assert table.lookup(["dog", "cat"], missing="skip").shape == (1, 5)


def test_a_warning_reaches_a_library_user(tmp_path):
    repeated = embcli.open_table(save_table(tmp_path / "t.safetensors", [[1], [2]], ["a", "a"]))
    with pytest.warns(embcli.EmbcliWarning, match="IDs 0 and 1"):
        assert repeated.lookup("a").tolist() == [1]


def test_opening_a_table_leaves_torchs_generator_alone():
    torch.manual_seed(1)
    state = torch.get_rng_state()
    embcli.open_table("random:9", no_cache=True).lookup(0)
    assert torch.equal(torch.get_rng_state(), state)


def test_the_package_ships_its_types_and_imports_nothing_heavy():
    assert files("embcli").joinpath("py.typed").is_file()
    check = "import embcli, sys; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0
