"""Huge tables that take no disk: zeros in sparse files, with known values in the last row."""

import json
import pickle
import zipfile

import numpy as np

from embcli.formats.torch.torch_file import _state_dict_pickle

WIDTH = 1024
LAST_ROW = np.arange(WIDTH, dtype=np.float32)


def rows_in(gigabytes):
    return int(gigabytes * 1e9) // LAST_ROW.nbytes


def _skip_to_last_row(file, rows):
    file.seek((rows - 1) * LAST_ROW.nbytes, 1)
    file.write(LAST_ROW.tobytes())


def write_safetensors(path, rows):
    entry = {"dtype": "F32", "shape": [rows, WIDTH], "data_offsets": [0, rows * LAST_ROW.nbytes]}
    header = json.dumps({"weight": entry}).encode()
    with path.open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        _skip_to_last_row(file, rows)
    return path


def write_torch(path, rows):
    with path.open("wb") as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr("archive/data.pkl", _state_dict_pickle((rows, WIDTH), "float32"))
        values = zipfile.ZipInfo("archive/data/0")
        values.file_size = values.compress_size = rows * LAST_ROW.nbytes
        values.header_offset, values.CRC = file.tell(), 0
        file.write(values.FileHeader(zip64=True))
        _skip_to_last_row(file, rows)
        archive.filelist.append(values)
        archive.start_dir = file.tell()
        archive.writestr("archive/version", b"3\n")
    return path


def write_distributed(folder, rows, shards):
    """A distributed checkpoint split by rows, with an index made of torch's own classes."""
    import torch
    from torch.distributed.checkpoint import metadata
    from torch.distributed.checkpoint.filesystem import _StorageInfo

    folder.mkdir(parents=True, exist_ok=True)
    name, each, chunks, places = "embedding.weight", rows // shards, [], {}
    for rank in range(shards):
        path = write_torch(folder / f"__{rank}_0.distcp", each)
        offsets = torch.Size([rank * each, 0])
        chunks.append(metadata.ChunkStorageMetadata(offsets, torch.Size([each, WIDTH])))
        place = _StorageInfo(path.name, 0, path.stat().st_size)
        places[metadata.MetadataIndex(name, offsets, rank)] = place
    properties, size = metadata.TensorProperties(torch.float32), torch.Size([each * shards, WIDTH])
    tensors = {name: metadata.TensorStorageMetadata(properties, size, chunks)}
    (folder / ".metadata").write_bytes(pickle.dumps(metadata.Metadata(tensors, None, places)))
    return each * shards
