"""Weights split over several files. A shard is opened when one of its tensors is asked for."""

from collections.abc import Callable, Iterator, Mapping

from embcli.core.contents import Contents, StoredTensor
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted
from embcli.sources.folders import Folder, UnavailableError, stays_inside


class MissingShardError(UnavailableError):
    """The index names a shard that the folder does not have."""


def read_index(folder: Folder, index: str) -> dict[str, str]:
    return shard_homes(folder.read_settings(index), folder.path_of(index))


def shard_homes(index: object, path: str) -> dict[str, str]:
    """The shard of each tensor."""
    homes = index.get("weight_map") if isinstance(index, dict) else None
    if not homes or not isinstance(homes, dict) or set(map(type, homes.values())) != {str}:
        raise EmbcliError(f"{path} has no weight_map of file names", "Get the file again.")
    for shard in set(homes.values()):
        if not stays_inside(shard):
            raise EmbcliError(
                f"{path} names the shard {quoted(shard)}, outside its folder",
                "embcli reads only the folder it was given. Put the shards beside the index.",
            )
    return homes


class ShardedTensors(Mapping[str, StoredTensor]):
    def __init__(self, folder: Folder, index: str, read_shard: Callable[[str], Contents]) -> None:
        self._folder, self._index, self._read_shard = folder, folder.path_of(index), read_shard
        self._opened: dict[str, Contents] = {}
        self._homes = read_index(folder, index)

    def __len__(self) -> int:
        return len(self._homes)

    def __iter__(self) -> Iterator[str]:
        return iter(self._homes)

    def __contains__(self, name: object) -> bool:
        return name in self._homes

    def __getitem__(self, name: str) -> StoredTensor:
        shard = self._homes[name]
        path = self._folder.path_of(shard)
        if shard not in self._opened:
            if not self._folder.has(shard):
                raise (UnavailableError if self._folder.is_offline else MissingShardError)(
                    f"{path} is missing, and it holds {quoted(name, 200)}",
                    "Get that shard. The others are not needed.",
                )
            self._opened[shard] = self._read_shard(shard)
        if name not in self._opened[shard].tensors:
            raise EmbcliError(
                f"{path} does not hold {quoted(name, 200)}, though {self._index} says so",
                "The index and the shards may be from different saves. Get them again.",
            )
        return self._opened[shard].tensors[name]
