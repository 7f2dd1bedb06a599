"""What folders on a web server and in a store share: telling a missing file from a denied one."""

from abc import abstractmethod
from collections.abc import Collection
from functools import cached_property

from embcli.sources.folders import DeniedError, Folder

_NO_SUCH_FILE = "embcli-no-such-file.json"


class RemoteFolder(Folder):
    """A denied file is an error, unless the server also denies a name that cannot exist.

    S3 does that if listing is not allowed, and so does a link that is signed for one file. There
    a denied file counts as absent and as a doubt, so rows can be read but no check can pass.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self._answers: dict[str, bool] = {}
        self._denied: set[str] = set()

    @abstractmethod
    def _ask_for(self, name: str) -> bool:
        """Whether there is such a file. Raises DeniedError if the server does not say."""

    def has(self, name: str) -> bool:
        if name not in self._answers:
            try:
                self._answers[name] = self._ask_for(name)
            except DeniedError:
                if not self._denies_missing_files:
                    raise
                self._answers[name] = False
                self._denied.add(name)
        return self._answers[name]

    @cached_property
    def _denies_missing_files(self) -> bool:
        try:
            self._ask_for(_NO_SUCH_FILE)
        except DeniedError:
            return True
        return False

    @property
    def doubts(self) -> Collection[str]:
        if not self._denied:
            return ()
        from embcli.core.wording import listed

        names = listed(sorted(self._denied))
        return [f"its server does not give out {names}, and does not say whether they exist"]
