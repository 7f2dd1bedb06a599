import argparse
import collections
import io
import os
import pickle
import pickletools
import struct
import warnings
import zipfile

import numpy as np
import pytest
import torch
from torch import nn

import embcli
from embcli import EmbcliError, EmbcliWarning, open_table
from embcli.core import limits
from embcli.core.options import OpenOptions
from embcli.formats.torch import pickles, torch_file
from embcli.formats.torch.pickle_length import has_more_instructions
from embcli.storage.blob import MemoryBlob
from embcli.storage.outputs import writing
from tests.formats.damage import cuts_accepted, is_refused, mutations_refused
from tests.support import imported_by, same_bits, save_table

WEIGHT = torch.randn(4, 3, generator=torch.Generator().manual_seed(0))
WORDS = ["<pad>", "fig", "yam", "王"]
Point = collections.namedtuple("Point", "x y")
either_form = pytest.mark.parametrize("zipped", [True, False], ids=["zip", "legacy"])


class Tagger(nn.Module):
    def __init__(self, tag_padding=1):
        super().__init__()
        self.words = nn.Embedding(4, 3, padding_idx=1)
        self.tags = nn.Embedding(2, 3, padding_idx=tag_padding)
        self.layers = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2))

    def forward(self, ids):
        return self.layers(self.words(ids))


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def saved(value, zipped=True, protocol=2):
    buffer = io.BytesIO()
    torch.save(value, buffer, pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
    return buffer.getvalue()


def read(data):
    return torch_file.read(MemoryBlob(data, "model.pt"), OpenOptions())


def rezipped(data, changes, compression=zipfile.ZIP_STORED):
    """A copy with the records that `changes` names passed through its functions."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(buffer, "w", compression) as new:
        for name in old.namelist():
            new.writestr(name, changes.get(name.partition("/")[2], bytes)(old.read(name)))
    return buffer.getvalue()


def assert_holds(contents, expected):
    assert set(contents.tensors) == set(expected)
    for name, tensor in expected.items():
        assert contents.tensors[name].shape == tuple(tensor.shape), name
        assert same_bits(contents.tensors[name].to_array(), tensor.detach().double().numpy()), name


def checkpoint():
    return {
        "args": argparse.Namespace(emsize=3, tied=True, layers=[1, 2]),
        "loss": np.float64(0.25),
        "model": collections.OrderedDict({"embed.weight": nn.Parameter(WEIGHT)}),
        "history": [{7: WEIGHT.t()}, {"a", "b"}, np.asfortranarray(WEIGHT.numpy())],
        "vocab": {word: index for index, word in reversed(list(enumerate(WORDS)))},
        (1, 2): b"bytes",
    }


@either_form
@pytest.mark.parametrize("protocol", [1, 2, 3, 4, 5])
def test_a_training_checkpoint(zipped, protocol):
    contents = read(saved(checkpoint(), zipped, protocol))
    expected = {"model.embed.weight": WEIGHT, "history.0.7": WEIGHT.t(), "history.2": WEIGHT}
    assert_holds(contents, expected)
    assert contents.config == {"emsize": 3, "tied": True}
    assert list(contents.read_vocab(4).tokens) == WORDS
    assert len(contents.read_vocab(3)) == 0


@either_form
def test_a_bare_tensor(write, zipped):
    table = open_table(write("table.bin", saved(WEIGHT, zipped)))
    assert table.contents.format == "torch"
    assert same_bits(table.lookup([3, 1]), WEIGHT[[3, 1]].numpy())


@pytest.mark.parametrize(
    "dtype", ["float64", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "int8", "uint16"]
)
def test_every_type(dtype):
    tensor = (WEIGHT.abs() * 9).to(getattr(torch, dtype))[1:]
    contents = read(saved(tensor))
    assert contents.tensors["weight"].dtype == dtype
    assert_holds(contents, {"weight": tensor})


@either_form
def test_views(zipped):
    base = torch.arange(120.0).reshape(2, 3, 4, 5)
    flat = base.reshape(12, 10)
    views = {
        "offset": flat[5:],
        "columns": flat[:, 2:7],
        "steps": flat[1::3, ::2],
        "transposed": flat.t()[1:, 2:],
        "permuted": base.permute(2, 0, 3, 1),
        "leading one": base[1:, :, 1],
        "one column": flat[:, 3:4],
        "one row": flat[:, 3],
        "repeated": flat[2].expand(4, 10),
        "scalar": flat[3, 3],
        "empty": flat[:0],
    }
    contents = read(saved(views, zipped))
    assert_holds(contents, views)
    ids = np.array([8, 0, 8])
    assert same_bits(contents.tensors["transposed"].open().rows(ids), views["transposed"][ids])


def test_a_view_that_repeats_one_value_without_end():
    with pytest.raises(EmbcliError, match="limit on the size of a tensor that repeats"):
        read(saved(torch.ones(1).expand(10**12, 8))).tensors["weight"].open()


def test_big_endian_and_compressed():
    changes = {
        "byteorder": lambda _: b"big",
        "data/0": lambda data: np.frombuffer(data, "<f4").astype(">f4").tobytes(),
    }
    data = rezipped(saved(WEIGHT), changes, zipfile.ZIP_DEFLATED)
    assert torch.equal(torch.load(io.BytesIO(data)), WEIGHT)
    assert_holds(read(data), {"weight": WEIGHT})


@either_form
def test_a_whole_embedding(write, zipped):
    layer = nn.Embedding(4, 3, padding_idx=-1)
    table = open_table(write("layer.pt", saved(layer, zipped)))
    assert table.padding_idx == 3
    assert same_bits(table.matrix.to_array(), layer.weight.detach().numpy())


@either_form
def test_a_whole_module_has_the_names_of_its_state_dict(zipped):
    model = Tagger()
    contents = read(saved(model, zipped))
    assert_holds(contents, model.state_dict())
    tensors = read(saved(Tagger(tag_padding=None), zipped)).tensors
    assert [tensors[f"{name}.weight"].padding.row for name in ("words", "tags")] == [1, None]


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this torch cannot make TorchScript")
def test_torchscript():
    model = Tagger().eval()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        traced, whole, frozen = (
            torch.jit.trace(model, torch.tensor([0])),
            io.BytesIO(),
            io.BytesIO(),
        )
        torch.jit.save(traced, whole)
        torch.jit.save(torch.jit.freeze(traced), frozen)
    assert_holds(read(whole.getvalue()), model.state_dict())
    constants = read(frozen.getvalue()).tensors.values()
    (table,) = [tensor for tensor in constants if tensor.shape == (4, 3)]
    assert same_bits(table.to_array(), model.words.weight.detach().numpy())


def test_tensors_inside_other_objects():
    marked = WEIGHT.clone()
    marked.role = "table"
    value = {"a.b": marked, "a": {"b": WEIGHT * 2}, "point": Point(1, WEIGHT * 3)}
    assert_holds(read(saved(value)), {"a.b": WEIGHT, "a.b#1": WEIGHT * 2, "point.1": WEIGHT * 3})


@pytest.mark.filterwarnings("ignore")
def test_tensors_that_cannot_be_read_do_not_stop_the_others():
    others = {
        "sparse": WEIGHT.to_sparse(),
        "meta": WEIGHT.to("meta"),
        "quantised": torch.quantize_per_tensor(WEIGHT, 0.1, 0, torch.qint8),
        "negated": torch._neg_view(WEIGHT),
        "complex": WEIGHT.to(torch.complex64),
    }
    tensors = read(saved({"table": WEIGHT, **others})).tensors
    assert same_bits(tensors["table"].to_array(), WEIGHT.numpy())
    for name in others:
        assert tensors[name].shape == (4, 3)
        with pytest.raises(EmbcliError, match=f"'{name}' in model.pt .* {name}"):
            tensors[name].open()


@pytest.mark.parametrize(
    "stored",
    [
        {"itos": WORDS, "stoi": {word: index for index, word in enumerate(WORDS)}},
        {"idx2word": dict(enumerate(WORDS)), "labels": list("abcd")},
        {"vocab": argparse.Namespace(itos=WORDS, freqs=dict(zip("abcd", range(4), strict=True)))},
        {"words": np.array(WORDS)},
        {"words": np.array(WORDS, object)},
    ],
)
def test_a_vocabulary_in_the_checkpoint(write, stored):
    table = open_table(write("model.pt", saved({"embedding.weight": WEIGHT, **stored})))
    assert list(table.vocab.tokens) == WORDS
    assert table.padding_idx == 0


def test_two_vocabularies_of_one_size_are_not_guessed_between():
    contents = read(saved({"table": WEIGHT, "src_vocab": WORDS, "tgt_vocab": WORDS[::-1]}))
    with pytest.warns(EmbcliWarning, match="'src_vocab' or 'tgt_vocab'"):
        assert len(contents.read_vocab(4)) == 0


@either_form
def test_nothing_in_the_file_is_run(tmp_path, zipped):
    data = saved({"hook": MakesFolder(tmp_path / "made"), "table": WEIGHT}, zipped)
    assert_holds(read(data), {"table": WEIGHT})
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("value", [7, None, "text", {}, {"epoch": 3}])
def test_a_file_with_no_tensors(value):
    with pytest.raises(EmbcliError, match="no tensors"):
        read(saved(value))


def test_cycles_and_shared_parts_are_visited_once():
    shared = [WEIGHT]
    for _ in range(100):
        shared = [shared, shared]
    value = {"shared": shared}
    value["self"] = value
    assert_holds(read(saved(value)), {"shared" + ".0" * 101: WEIGHT})


@pytest.mark.parametrize(
    "program",
    [
        pickle.NONE + pickle.LONG_BINPUT + struct.pack("<I", 2**32 - 1),
        b"})" + (pickle.DUP + pickle.TUPLE2) * 200 + pickle.NONE + pickle.SETITEM,
        b"})" + pickle.TUPLE1 * 100_000 + pickle.NONE + pickle.SETITEM,
    ],
    ids=["far memo index", "key with 2**200 parts", "deep key"],
)
def test_pickles_that_exhaust_the_standard_reader(program):
    _, end = pickles.load(MemoryBlob(program + pickle.STOP, "a"))
    assert end == len(program) + 1


def test_pickles_past_the_limits(monkeypatch):
    with pytest.raises(EmbcliError, match="cut short"):
        pickles.load(MemoryBlob(pickle.BINBYTES8 + struct.pack("<Q", 1 << 60), "a"))
    monkeypatch.setattr(limits, "PICKLE_STEPS", limits.PICKLE_STEPS._replace(most=50))
    with pytest.raises(EmbcliError, match="50 instructions"):
        read(saved(list(range(99))))


def test_deep_nesting_is_reported():
    deep = pickle.NONE + pickle.TUPLE1 * 5000 + pickle.TUPLE2 + pickle.STOP
    data = rezipped(saved(WEIGHT), {"data.pkl": lambda data: data[:-1] + deep})
    with pytest.warns(EmbcliWarning, match="nested too deeply"):
        assert_holds(read(data), {"0": WEIGHT})


@either_form
def test_a_cut_file_is_named_with_its_size(write, zipped):
    data = saved(WEIGHT, zipped)[:-2]
    with pytest.raises(EmbcliError, match=f"model.pt is (damaged or )?cut short.* {len(data):,}"):
        open_table(write("model.pt", data))


def written(tmp_path, **options):
    source = save_table(tmp_path / "in", WEIGHT.numpy(), ["a\nb", None, "\udcff", "王"], 2)
    with writing(force=True) as outputs:
        torch_file.write(open_table(source, **options), tmp_path / "out.pt", outputs)
    return tmp_path / "out.pt"


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16"])
def test_torch_loads_what_is_written(tmp_path, dtype, mmap):
    state = torch.load(written(tmp_path, dtype=dtype), weights_only=True, mmap=mmap)
    layer = nn.Embedding(4, 3, dtype=getattr(torch, dtype))
    layer.load_state_dict(state)
    assert state["weight"].data_ptr() % 64 == 0
    assert state["weight"].dtype == layer.weight.dtype
    assert torch.equal(layer.weight, WEIGHT.to(layer.weight.dtype))


def test_tokens_and_padding_survive(tmp_path):
    table = open_table(written(tmp_path))
    assert list(table.vocab.tokens) == ["a\nb", None, "\udcff", "王"]
    assert table.padding_idx == 2
    assert list(table.contents.tensors) == ["weight"]


def test_a_newer_version_is_refused(tmp_path):
    newer = {"embcli.json": lambda text: text.replace(b'version": "1"', b'version": "99"')}
    with pytest.raises(EmbcliError, match="Upgrade embcli"):
        read(rezipped(written(tmp_path).read_bytes(), newer))


@either_form
def test_damage_gives_only_errors_of_our_own(zipped):
    data = saved(checkpoint(), zipped)
    assert cuts_accepted(data, "torch") == []
    assert mutations_refused(data, "torch", most=800) > 100


def test_damage_to_a_written_file(tmp_path):
    data = written(tmp_path).read_bytes()
    assert is_refused(data[:-1], "torch")
    assert mutations_refused(data, "torch", most=800) > 100


def test_a_lookup_imports_no_framework(write):
    modules = imported_by("lookup", write("table.pt", saved(WEIGHT)), 1)
    assert "numpy" in modules
    assert not modules & {"torch", "transformers"}


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("layout", ["coo", "csr", "csc", "bsr", "bsc"])
def test_a_sparse_tensor_does_not_spoil_its_checkpoint(tmp_path, layout):
    blocks = (2, 2) if layout.startswith("b") else None
    sparse = torch.eye(4, 6).to_sparse(layout=getattr(torch, f"sparse_{layout}"), blocksize=blocks)
    torch.save({"graph": sparse, "embedding.weight": torch.eye(3)}, tmp_path / "model.pt")
    source = embcli.open_source(tmp_path / "model.pt")
    assert source.tensors["graph"].shape == (4, 6)
    assert source.table().lookup(1).tolist() == [0, 1, 0]
    with pytest.raises(embcli.EmbcliError, match="is sparse"):
        source.table("graph")


@pytest.mark.parametrize("protocol", range(6))
def test_counting_ahead_agrees_with_pickletools(protocol):
    value = [{"a" * n: (n, -(10**n), n / 3, b"\n" * n, {n}, print)} for n in range(0, 600, 3)]
    data = pickle.dumps(value, protocol)
    before_stop = sum(1 for _ in pickletools.genops(data)) - 1
    assert has_more_instructions(data + b"N" * 50, before_stop - 1)
    assert not has_more_instructions(data + b"N" * 50, before_stop)


def test_a_pickle_past_the_limit_is_refused_before_much_of_it_is_carried_out():
    step, carried_out = pickle.NONE + pickle.BINPERSID + pickle.POP, []
    data = step * (limits.PICKLE_STEPS.most // 3 + 1) + pickle.NONE + pickle.STOP
    with pytest.raises(EmbcliError, match="10,000,000 instructions"):
        pickles.load(MemoryBlob(data, "a"), persistent=carried_out.append)
    assert len(carried_out) < 100_000
