"""Formats that embcli recognises and does not read, each with a way to export its table."""

import re
import struct
from typing import NamedTuple

from embcli.core.errors import EmbcliError
from embcli.storage.blob import Blob


class Unread(NamedTuple):
    kind: str
    # Python that leaves the table in `table`. Words in capitals are for the user to fill in.
    export: str
    advice: str = ""

    def error(self, name: str) -> EmbcliError:
        steps = f'Export it in Python: {self.export}; numpy.save("table.npy", table)'
        return EmbcliError(
            f"{name} is {self.kind}, which embcli does not read", f"{self.advice} {steps}".strip()
        )


_READ, _READ_BINARY = "faiss.read_index(PATH)", "faiss.read_index_binary(PATH)"
_ALL_ROWS = "index.reconstruct_n(0, index.ntotal)"
_ALL_BITS = f"numpy.unpackbits({_ALL_ROWS}, axis=1)"
_BY_IDS = (
    "index.set_direct_map_type(faiss.DirectMap.Hashtable); table = index.reconstruct_batch(IDS)"
)
_MAPPED_IDS = "faiss.vector_to_array(mapped.id_map) gives each row's ID."

_FAISS = Unread(
    "a FAISS index",
    f"index = {_READ}; table = {_ALL_ROWS}",
    "A compressed index gives back only approximate vectors.",
)
_FAISS_ID_MAP = Unread(
    "a FAISS index with an ID map",
    f"mapped = {_READ}; index = mapped.index; table = {_ALL_ROWS}",
    _MAPPED_IDS,
)
_FAISS_INVERTED = Unread(
    "a FAISS index of inverted lists",
    f"index = {_READ}; {_BY_IDS}",
    "IDS is numpy.arange(index.ntotal), unless the vectors were added with IDs of their own.",
)
# FAISS leaves this kind's fine_quantizer unset when it reads one, and then crashes on it.
_FAISS_FAST_SCAN = _FAISS_INVERTED._replace(
    export=f"index = {_READ}; index.fine_quantizer = index.pq; {_BY_IDS}"
)
_FAISS_BINARY = Unread("a binary FAISS index", f"index = {_READ_BINARY}; table = {_ALL_BITS}")
_FAISS_BINARY_ID_MAP = Unread(
    "a binary FAISS index with an ID map",
    f"mapped = {_READ_BINARY}; index = mapped.index; table = {_ALL_BITS}",
    _MAPPED_IDS,
)
_HNSWLIB = Unread(
    "an hnswlib index",
    'index = hnswlib.Index("l2", WIDTH); index.load_index(PATH); '
    "table = index.get_items(sorted(index.get_ids_list()))",
)
_ANNOY = Unread(
    "an Annoy index",
    "index = annoy.AnnoyIndex(WIDTH, METRIC); index.load(PATH); "
    "table = [index.get_item_vector(row) for row in range(index.get_n_items())]",
)
TF_CHECKPOINT = Unread(
    "a TensorFlow checkpoint",
    "table = tf.train.load_variable(PREFIX, NAME)",
    "PREFIX is the path of the .index file, less .index. tf.train.list_variables(PREFIX) lists "
    "the names.",
)
TF_SAVED_MODEL = Unread(
    "a TensorFlow SavedModel",
    'table = tf.train.load_variable(FOLDER + "/variables/variables", NAME)',
    "tf.train.list_variables on that path lists the names.",
)
_TF_GRAPH = Unread(
    "a frozen TensorFlow graph",
    'graph = tf.compat.v1.GraphDef.FromString(open(PATH, "rb").read()); '
    "node = next(node for node in graph.node if node.name == NAME); "
    'table = tf.make_ndarray(node.attr["value"].tensor)',
)
_TFLITE = Unread(
    "a TensorFlow Lite model",
    "model = tf.lite.Interpreter(PATH); model.allocate_tensors(); table = model.get_tensor(INDEX)",
    "model.get_tensor_details() gives each tensor's index, and the scales of a quantised one.",
)
FLAX = Unread(
    "a Flax checkpoint",
    'tree = flax.serialization.msgpack_restore(open(PATH, "rb").read()); '
    'table = flax.traverse_util.flatten_dict(tree, sep="/")[NAME]',
)
ORBAX = Unread(
    "an Orbax checkpoint",
    "tree = orbax.checkpoint.PyTreeCheckpointer().restore(os.path.abspath(FOLDER)); "
    'table = flax.traverse_util.flatten_dict(tree, sep="/")[NAME]',
)
ZARR = Unread("a Zarr store", 'table = zarr.open(FOLDER, mode="r")[:]')
LANCE = Unread(
    "a Lance data set",
    "table = lance.dataset(FOLDER).to_table([COLUMN])[COLUMN].to_pylist()",
)
_MATLAB = Unread("a MATLAB file", "table = scipy.io.loadmat(PATH)[NAME]")

# A FAISS index begins with four letters, its width, its size, and 2^20 twice.
_FAISS_HEADER = rb".{12}(?:\0\0\x10\0{5}){2}"
_BY_START = (
    (rb"IxM[p2]" + _FAISS_HEADER, _FAISS_ID_MAP),
    (rb"IwPf" + _FAISS_HEADER, _FAISS_FAST_SCAN),
    (rb"I[wv]\w\w" + _FAISS_HEADER, _FAISS_INVERTED),
    (rb"I\w{3}" + _FAISS_HEADER, _FAISS),
    (rb"IBM[p2]..\0\0..\0\0", _FAISS_BINARY_ID_MAP),
    (rb"IB\w\w..\0\0..\0\0", _FAISS_BINARY),
    (rb".{4}TFL3", _TFLITE),
    (rb"\x08\x01\x12", TF_SAVED_MODEL),
    (rb"\n.{1,5}\n[\x01-\x7f][\w./-]+\x12(?:\x05Const|\x0bPlaceholder|\x04NoOp)", _TF_GRAPH),
    # A MessagePack map with names for keys, and in it Flax's extension type for an array.
    (rb"(?:[\x81-\x8f]|\xde..)[\xa1-\xbf\xd9].*?(?:\xc7.|\xc8..|\xc9.{4})\x01\x93", FLAX),
    (rb"\x0c\xdb(?:\x3a\x2a|\x20\xde)", ORBAX),
    (rb"MATLAB 5\.0 MAT-file", _MATLAB),
)
_BY_END = {b"\x57\xfb\x80\x8b\x24\x75\x47\xdb": TF_CHECKPOINT, b"LANC": LANCE}
# These hold bare numbers, so only their names tell what they are.
_BY_NAME = (
    (r".*\.data-\d{5}-of-\d{5}|.*ckpt[-\d]*\.meta", TF_CHECKPOINT),
    (r".*\.(?:ann|annoy)", _ANNOY),
)


def refuse_file(file: Blob, head: bytes) -> None:
    """Raise an error that names the format, if it is one of these."""
    tail = file.head(8, max(0, file.size - 8))
    found = [
        *(unread for pattern, unread in _BY_START if re.match(pattern, head, re.DOTALL)),
        *(unread for end, unread in _BY_END.items() if tail.endswith(end)),
        *([_HNSWLIB] if _is_hnswlib(head) else []),
        *(unread for pattern, unread in _BY_NAME if re.fullmatch(pattern, file.file_name or "")),
    ]
    if found:
        raise found[0].error(file.name)


def _is_hnswlib(head: bytes) -> bool:
    """It has no signature, but each record holds links, then a vector, then an 8-byte label."""
    start, capacity, count, record, label, vector = struct.unpack("<6Q", head[:48].ljust(48))
    return bool(start == 0 and count <= capacity and 0 < vector < label == record - 8)
