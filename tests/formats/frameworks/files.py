"""Files of other frameworks that hold given values, written by each format's own library."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np

KERAS_FILES = Path(__file__).parent / "keras_files"


def onnx_model(nodes, tensors, inputs=("input_ids",)):
    """`nodes` holds (operator, inputs, output) and perhaps attributes. The last output is `y`."""
    from onnx import TensorProto, helper

    graph = onnx_graph(nodes, tensors)
    graph.input.extend(helper.make_tensor_value_info(n, TensorProto.INT64, None) for n in inputs)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])


def onnx_graph(nodes, tensors):
    from onnx import TensorProto, helper, numpy_helper

    made = [
        helper.make_node(operator, inputs.split(), [output], **(more[0] if more else {}))
        for operator, inputs, output, *more in nodes
    ]
    stored = [
        value if isinstance(value, TensorProto) else numpy_helper.from_array(value, name)
        for name, value in tensors.items()
    ]
    output = helper.make_tensor_value_info(nodes[-1][2], TensorProto.FLOAT, None)
    return helper.make_graph(made, "graph", [], [output], stored)


def onnx_lookup(values):
    return onnx_model([("Gather", "table input_ids", "y")], {"table": values})


def keras_h5(values):
    """A file that Keras wrote, with another table in it."""
    return _with_table((KERAS_FILES / "3-ids.weights.h5").read_bytes(), values)


def keras_members(values, tokens):
    with zipfile.ZipFile(KERAS_FILES / "3-text.keras") as archive:
        members = {name: archive.read(name) for name in ("config.json", "model.weights.h5")}
    config = json.loads(members["config.json"])
    _, words, table, *_ = (layer["config"] for layer in config["config"]["layers"])
    words.update(mask_token=tokens[0], num_oov_indices=0, vocabulary_size=len(tokens))
    config["config"]["layers"][1]["class_name"] = "StringLookup"
    table["input_dim"], table["output_dim"] = values.shape
    return {
        "config.json": json.dumps(config).encode(),
        "model.weights.h5": _with_table(members["model.weights.h5"], values),
        "assets/layers/string_lookup/vocabulary.txt": "\n".join(tokens).encode(),
    }


def zipped(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data)
    return file.getvalue()


def _with_table(data, values):
    import h5py

    with h5py.File(file := io.BytesIO(data), "r+") as root:
        del root["layers/embedding/vars/0"]
        root["layers/embedding/vars/0"] = values
    return file.getvalue()


def spacy_vocab(values, tokens):
    from spacy.vectors import Vectors
    from spacy.vocab import Vocab

    vocab = Vocab()
    keys = [vocab.strings.add(token) for token in tokens]
    vocab.vectors = Vectors(strings=vocab.strings, data=np.array(values), keys=keys)
    return vocab


def files_in(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
