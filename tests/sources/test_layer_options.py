"""A layer's max_norm, norm_type, scale_grad_by_freq and padding_idx, against the layer itself."""

import copy
import pickle

import numpy as np
import pytest
import torch
from torch import nn

import embcli
from tests.support import run

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore::torch.jit.TracerWarning")

WEIGHT = torch.randn(6, 4, generator=torch.Generator().manual_seed(0))
WEIGHT[5] /= 100
IDS = torch.tensor([[1, 2, 2, 5], [3, 2, 0, 0]])


class Subclass(nn.Embedding):
    pass


class Functional(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.pad = nn.Parameter(WEIGHT.clone()), 0

    def forward(self, ids):
        return nn.functional.embedding(ids, self.weight, self.pad, 1.5, 1.0, True)


def layer(kind=nn.Embedding, norm_type=1.0):
    return kind(6, 4, 0, 1.5, norm_type, True, _weight=WEIGHT.clone())


def traced(module):
    result = torch.jit.trace(module.eval(), IDS, check_trace=False)
    with torch.no_grad():
        next(result.parameters()).copy_(WEIGHT)  # tracing has shortened its rows
    return result


FORMS = {
    "layer": layer,
    "subclass": lambda: nn.Sequential(layer(Subclass)),
    "scripted": lambda: torch.jit.script(nn.Sequential(layer())),
    "traced": lambda: traced(nn.Sequential(layer())),
}


def saved(module, path):
    (torch.jit.save if isinstance(module, torch.jit.ScriptModule) else torch.save)(module, path)
    return path


@pytest.mark.parametrize("is_saved", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_layer_keeps_its_options(tmp_path, form, is_saved):
    source = saved(FORMS[form](), tmp_path / "m.pt") if is_saved else FORMS[form]()
    np.testing.assert_allclose(embcli.lookup(source, IDS).vectors, layer()(IDS).detach(), 1e-6)
    assert np.array_equal(embcli.show_table(source).vectors, WEIGHT)
    rebuilt = embcli.open_table(source).to_torch()
    assert repr(rebuilt) == repr(layer())
    assert torch.equal(rebuilt.weight, WEIGHT)


def test_a_script_that_calls_the_function_itself(tmp_path):
    table = embcli.open_table(saved(torch.jit.script(Functional()), tmp_path / "m.pt"))
    assert repr(table.to_torch()) == repr(layer())


@pytest.mark.parametrize("padding", [0, None])
@pytest.mark.parametrize("freeze", [False, True])
def test_a_scripted_bag_pools_without_its_padding_row(tmp_path, padding, freeze):
    bag = nn.EmbeddingBag.from_pretrained(WEIGHT, padding_idx=padding).eval()
    script = torch.jit.freeze(torch.jit.script(bag)) if freeze else torch.jit.script(bag)
    pooled = embcli.lookup(saved(script, tmp_path / "m.pt"), IDS, pool="mean").vectors
    np.testing.assert_allclose(pooled, bag(IDS), atol=1e-6)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("norm_type", [0.5, 2.0, 3.0, float("inf")])
def test_each_norm_in_a_lookup_and_in_its_program(norm_type, dtype, capsys):
    source = layer(norm_type=norm_type).to(dtype)
    expected = copy.deepcopy(source)(IDS).detach().double()
    np.testing.assert_allclose(embcli.open_table(source).lookup(IDS), expected, 1e-6)
    variables = {}
    exec(str(embcli.lookup(source, IDS, code=True)), variables)
    assert torch.equal(variables["output"].double(), expected)


def test_the_backward_pass():
    reference = layer()
    reference(IDS).sum().backward()
    gradient = reference.weight.grad[:, 0]
    torch.optim.SGD(reference.parameters(), 0.1).step()
    for row in embcli.padding(layer(), IDS.tolist()).rows:
        assert row.gradient_with == gradient[row.id]
        np.testing.assert_allclose(row.after, reference.weight[row.id].detach(), 1e-6)
    compared = embcli.compare_onehot(layer(), IDS.flatten())
    assert all(row.lookup_gradient == gradient[row.id] for row in compared.gradients)
    assert {"max-norm", "scale-grad-by-freq"} <= {each.code for each in compared.explanations}
    variables = {}
    exec(str(embcli.padding(layer(), IDS.tolist(), code=True)), variables)
    assert variables["layer"].weight.grad[2, 0] == 1
    with pytest.raises(embcli.EmbcliError, match="no sparse gradient"):
        embcli.padding(layer(), IDS.tolist(), sparse=True)
    assert embcli.padding(layer(), IDS.tolist(), section="all").sparse is None


def test_other_commands_and_copies_see_the_rows_that_the_layer_returns(tmp_path):
    path, rows = saved(layer(), tmp_path / "m.pt"), layer()(torch.arange(6)).detach().numpy()
    table = embcli.open_table(layer())
    for same in (pickle.loads(pickle.dumps(table)), embcli.open_table(table, dtype="float64")):
        assert same.layer == table.layer
        np.testing.assert_allclose(same.lookup(range(6)), rows, 1e-6)
    np.testing.assert_allclose(table.select(np.array([3, 1])).lookup([0, 1]), rows[[3, 1]], 1e-6)
    np.testing.assert_allclose(embcli.trace(path, [1, 2]).stages[1].values[0], rows[1:3], 1e-6)
    [nearest] = embcli.neighbors(path, [1], k=1, metric="dot")
    assert nearest.score == pytest.approx(rows[1] @ rows[nearest.id])
    run("convert", path, "-o", tmp_path / "m.npy").ok()
    np.testing.assert_allclose(np.load(tmp_path / "m.npy"), rows, 1e-6)
    longer = embcli.lookup(path, [1], max_norm=100).vectors
    assert np.array_equal(longer[0], WEIGHT[[1]])
