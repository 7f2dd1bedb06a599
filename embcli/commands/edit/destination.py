"""Where the edited model goes. The source is never written to, and the user's files are kept."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from embcli.commands.edit import model_files
from embcli.commands.edit.model import EditableModel
from embcli.commands.edit.output_file import PlannedFile
from embcli.commands.edit.outputs import NewModel
from embcli.commands.edit.replaced_model import ReplacedModel, is_id_map, misleads_a_loader
from embcli.core.errors import EmbcliError
from embcli.core.messages import option
from embcli.core.notices import Advance, note, progress
from embcli.core.wording import listed
from embcli.sources.folders import LocalFolder
from embcli.storage.output_folder import writing_folder
from embcli.storage.outputs import check_output, no_folder_error, writing

_ANOTHER_NAME = f"Choose another name for {option('output')}."
_MOVE_IT = f"Move it away, or choose another name for {option('output')}."


class EditDestination:
    """A folder, or one file for a saved table whose new name ends in .safetensors."""

    def __init__(self, path: Path, force: bool, model: EditableModel) -> None:
        self.path, self._force, self._model = path, force, model
        self.is_file = path.suffix == ".safetensors" and model.folder is None
        self._real = Path(os.path.realpath(path))

    def name_of(self, file: PlannedFile) -> str:
        if not self.is_file:
            return file.name
        return self._map_path.name if file.name == model_files.ID_MAP else self.path.name

    @property
    def _map_path(self) -> Path:
        """Where a single file's ID map goes."""
        return self.path.with_name(f"{self.path.stem}.{model_files.ID_MAP}")

    def check(self, other_inputs: Iterable[str] = ()) -> None:
        """Refuse a place that must not be written. Call this before the work."""
        path = self.path
        if self.is_file:
            check_output(path, self._force)
            return
        if str(path) == "-" or path.suffix in (".safetensors", ".pt", ".pth", ".bin", ".gguf"):
            what = "a folder" if self._model.folder else "a folder, or a .safetensors file"
            raise EmbcliError(f"cannot write {path}: an edit makes {what}", _ANOTHER_NAME)
        self._check_apart_from_source(other_inputs)
        if not self._real.exists():
            if not self._real.parent.is_dir():
                raise no_folder_error(path)
        elif not self._real.is_dir():
            raise EmbcliError(f"cannot write {path}: it is a file, not a folder", _ANOTHER_NAME)
        elif os.path.ismount(self._real):
            raise EmbcliError(
                f"cannot replace {path} in one step: it is a mount point",
                f"Name a folder inside it, such as {path / 'model'}.",
            )
        elif Path.cwd().resolve().is_relative_to(self._real):
            raise EmbcliError(
                f"cannot replace {path}: the command is running in it",
                f"Run it from another folder, or choose another name for {option('output')}.",
            )
        elif any(self._real.iterdir()):
            self._check_replaceable()

    def without_clashes(self, new: NewModel) -> NewModel:
        """Where the user has another file of the same name, such as a README, that one stays."""
        users, source = self._users_entries(), self._model.folder
        modules = model_files.module_folders(source) if source else []
        names = [file.name for file in new.files if self._clashes(file, users)]
        for file in (file for file in new.files if file.name in names):
            is_needed = model_files.holds_tensors(file.name) or file.name.endswith(".py")
            is_needed |= misleads_a_loader(file.name) or file.name.partition("/")[0] in modules
            if is_needed or file.action != "copied":
                raise EmbcliError(
                    f"cannot write {self.path}: the new model needs {file.name}, and what is there "
                    "under that name is not part of the old model",
                    _MOVE_IT,
                )
        self._refuse_misleading(users, new.files)
        if names:
            note(f"keeping what is there, and not the source's {listed(names)}", str(self.path))
        files = [file for file in new.files if file.name not in names]
        return new._replace(files=files, left_out=sorted([*new.left_out, *names]))

    def _clashes(self, file: PlannedFile, users: list[str]) -> bool:
        if not any(f"{file.name}/".startswith(f"{entry}/") for entry in users):
            return False
        there, source = self._real / file.name, self._model.folder
        folders = [self._real / each for each in Path(file.name).parents[:-1]]
        if any(each.is_symlink() or each.is_file() for each in folders) or there.is_symlink():
            return True
        if not there.exists():
            return False
        if file.action != "copied" or not source or not there.is_file():
            return True
        # An earlier edit of the same source may have put it there.
        with there.open("rb") as old:
            chunks = source.open(file.name).chunks()
            return any(old.read(len(chunk)) != chunk for chunk in chunks) or bool(old.read(1))

    def _refuse_misleading(self, users: list[str], files: Sequence[PlannedFile]) -> None:
        written = {file.name for file in files}
        if names := [name for name in users if misleads_a_loader(name) and name not in written]:
            raise EmbcliError(
                f"cannot write {self.path}: a loader would take {listed(names)} for part of the "
                "new model, and embcli cannot tell that it is only a copy of the old one",
                _MOVE_IT,
            )

    def write(self, files: Sequence[PlannedFile], prove: Callable[[Path], None]) -> None:
        """`prove` is given the new model under a temporary name. If it raises, nothing appears."""

        def survivors() -> list[str]:
            # Checked again, because another program may have made the folder in the meantime.
            self.check()
            users = self._users_entries()
            self._refuse_misleading(users, files)
            return users

        if self.is_file:
            self._write_table(files, prove)
            return
        with writing_folder(self.path, survivors, self._originals) as folder:
            with progress("writing", sum(file.size for file in files), "B") as advance:
                for file in files:
                    folder.write(file.name, _counted(file.chunks, advance))
            prove(folder.path)

    def _write_table(self, files: Sequence[PlannedFile], prove: Callable[[Path], None]) -> None:
        replaces = self.path.is_file()
        with writing(self._force) as outputs:
            for file in files:
                stream = outputs.create(self.path.with_name(self.name_of(file)))
                with progress("writing", file.size, "B") as advance:
                    stream.writelines(_counted(file.chunks, advance))
                stream.flush()
                if file.name != model_files.ID_MAP:
                    prove(Path(stream.name))
        if replaces and self._map_path not in outputs.paths and is_id_map(self._map_path):
            self._map_path.unlink()  # It was the old table's.

    def _originals(self, name: str) -> list[os.stat_result]:
        """What a new file or folder is made from. A file with a new name counts as weights."""
        model, original = self._model, self._model.original
        folders = [each.path for each in model.real_folders if isinstance(each, LocalFolder)]
        same = [folder / name for folder in folders if (folder / name).exists()]
        if same and not ((model.merge or model.swap) and name in model.weights):
            return [path.stat() for path in same]
        weights = []
        if model.merge:
            inputs = model.source.open_files.inputs
            weights = [path for path in inputs if model_files.holds_tensors(path.name)]
        elif isinstance(original.folder, LocalFolder):
            weights = [original.folder.path / each for each in original.weights]
        return [path.stat() for path in weights]

    def _users_entries(self) -> list[str]:
        return ReplacedModel(self._real).users_entries

    def _check_replaceable(self) -> None:
        if not ReplacedModel(self._real).exists:
            raise EmbcliError(
                f"{self.path} already exists and holds no model, so even "
                f"{option('force', True)} does not replace it",
                _ANOTHER_NAME,
            )
        if not self._force:
            raise EmbcliError(
                f"{self.path} already exists",
                f"Pass {option('force', True)} to replace its model. Your other files in it stay.",
            )

    def _check_apart_from_source(self, other_inputs: Iterable[str]) -> None:
        inputs = [*map(str, self._model.source.open_files.inputs), *self._model.source.files]
        for folder in self._model.real_folders:
            if isinstance(folder, LocalFolder) and self._real.is_relative_to(folder.path.resolve()):
                where = "is" if self._real == folder.path.resolve() else "is inside"
                raise EmbcliError(f"cannot write {self.path}: it {where} the source", _ANOTHER_NAME)
        for name in (*inputs, *other_inputs):
            # Check the path with and without following its last link: either may be in the output.
            path = Path(name)
            for real in (Path(os.path.realpath(path)), path.parent.resolve() / path.name):
                inside = real.relative_to(self._real).parts if self._real in real.parents else ()
                if not inside or not real.exists():
                    continue
                if name in inputs or inside[0] not in self._users_entries():
                    raise EmbcliError(
                        f"cannot write {self.path}: it holds {name}, a source of this command",
                        _ANOTHER_NAME,
                    )


def _counted(chunks: Iterable[Any], advance: Advance) -> Iterator[Any]:
    for chunk in chunks:
        yield chunk
        advance(memoryview(chunk).nbytes)
