"""Which files of a folder are bags, and which hold their coordinates or their labels."""

import re
from collections.abc import Iterable
from pathlib import Path

from mimljax.bags.checks import some_of
from mimljax.bags.words import name_key
from mimljax.io.cells import as_text
from mimljax.io.common import DataError, Options, notice, option
from mimljax.io.formats import tensors
from mimljax.io.tables.sources import (
    TABLE_SUFFIXES,
    files_below,
    holds_own_output,
    suffix_of,
    visible_files,
)

HDF5_SUFFIXES = (".h5", ".hdf5")
ARRAY_SUFFIXES = (".npy", *HDF5_SUFFIXES)
_UNREAD_SUFFIXES = (".npz", ".mat", ".pkl", *tensors.SUFFIXES)
# The folders of torchmil, CLAM and TRIDENT. Each has a file with each bag's name.
_FEATURES = re.compile(r"(features|feats)([_-].*)?|(pt|h5)_files")
_COORDINATES = ("coords", "coordinates", "h5_files", "patches")
_INSTANCE_LABELS = ("inst_labels", "patch_labels", "slice_labels")
_NOT_FEATURES = re.compile(r"coords?|coordinates|(inst|patch|slice)?labels?|patches|masks?|adj")


def is_named_labels(file: Path) -> bool:
    return file.name.lower().startswith("labels.")


def tables_named_labels(folder: Path) -> tuple[Path, ...]:
    return tuple(filter(is_named_labels, visible_files(folder, *TABLE_SUFFIXES)))


def is_index(file: Path) -> bool:
    """Whether it is the file in which Slideflow keeps the centres of a slide's tiles."""
    return file.name.endswith((".index.npz", ".index.npy"))


def is_among(file: Path, tables: Iterable[Path], folder: Path) -> bool:
    """Whether a file of `folder` is one of the tables of labels, or lies in a subfolder of them."""
    places = [file, *(parent for parent in file.parents if folder in parent.parents)]
    return any(place.exists() and place.samefile(table) for table in tables for place in places)


class Companions:
    """Finds the files that go with a bag's: `coords/a.npy` for `features/a.npy`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.absolute()

    def _root(self, file: Path) -> tuple[Path, Path]:
        """The folder in which that of the features lies, and the file's path within the latter."""
        file = file.absolute()
        candidates = [parent for parent in file.parents if parent.is_relative_to(self._folder)]
        named = [parent for parent in candidates if _FEATURES.fullmatch(parent.name)]
        if not named:
            return self._folder, file.relative_to(self._folder)
        outer = named[0].parent  # torchmil has features/features_UNI.
        return outer.parent if outer.name == "features" else outer, file.relative_to(named[0])

    def _beside(self, file: Path, folders: Iterable[str], endings: Iterable[str]) -> list[Path]:
        root, rest = self._root(file)
        paths = (
            root / name / rest.parent / (rest.stem + end) for name in folders for end in endings
        )
        return [path for path in paths if path.is_file() and not path.samefile(file)]

    def with_coordinates(self, file: Path) -> list[Path]:
        indices = (file.with_name(f"{file.stem}.index{end}") for end in (".npz", ".npy"))
        beside = self._beside(file, _COORDINATES, (".npy", ".h5", "_patches.h5"))
        return [*filter(Path.is_file, indices), *beside]

    def with_instance_labels(self, file: Path) -> Path | None:
        return next(iter(self._beside(file, _INSTANCE_LABELS, [".npy"])), None)

    def with_label(self, file: Path) -> Path | None:
        return next(iter(self._beside(file, ["labels"], [".npy"])), None)

    def label_folder(self, files: Iterable[Path]) -> Path | None:
        """torchmil's folder with a .npy file for each bag's label, if there is one."""
        labelled = filter(self.with_label, files)
        return next((self._root(file)[0] / "labels" for file in labelled), None)

    def bag_id(self, file: Path) -> str:
        return as_text(self._root(file)[1].with_suffix("").as_posix())

    def used_with(self, file: Path) -> list[Path | None]:
        return [
            *self.with_coordinates(file),
            self.with_instance_labels(file),
            self.with_label(file),
        ]


def _one_for_each(folder: Path, files: list[Path]) -> dict[str, Path]:
    """Of two files for one bag, a .npy is preferred, and otherwise the earlier one."""
    chosen: dict[str, Path] = {}
    for file in files:
        name = as_text(file.relative_to(folder).with_suffix("").as_posix())
        if name in chosen:
            read, ignored = sorted([chosen[name], file], key=lambda one: suffix_of(one) != ".npy")
            notice(f"{folder}: reading {read.name!r}, and not {ignored.name!r}.")
            file = read
        chosen[name] = file
    return chosen


def _note_unused_folders(
    folder: Path, aside: set[Path], bags: list[Path], companions: Companions
) -> None:
    used = {path.parent for file in bags for path in companions.used_with(file) if path}
    skipped = sorted({file.parent for file in aside if file.absolute().parent not in used})
    if skipped:
        subfolders = some_of(path.relative_to(folder).as_posix() for path in skipped)
        notice(
            f"{folder}: the subfolders {subfolders} are not read: their names say that they "
            "hold no features. To read one, give that folder."
        )


def array_files(folder: Path, companions: Companions) -> dict[str, Path]:
    """Each bag's file, by its id: the file's path from the folder, without its suffix."""
    below = [file for file in files_below(folder) if not is_index(file)]
    arrays = [file for file in below if suffix_of(file) in (*ARRAY_SUFFIXES, *tensors.SUFFIXES)]
    aside = {
        file
        for file in arrays
        if any(
            _NOT_FEATURES.fullmatch(name_key(part))
            for part in file.relative_to(folder).parent.parts
        )
    }
    arrays = [file for file in arrays if file not in aside]
    # CLAM saves each slide in both forms, and only the .h5 has the coordinates.
    arrays = [file for file in arrays if suffix_of(file) in ARRAY_SUFFIXES] or arrays
    files = _one_for_each(folder, arrays)
    if not files:
        raise DataError(f"{folder}: it holds no file of features. Give the folder that does.")
    if aside:
        _note_unused_folders(folder, aside, arrays, companions)
    stems = {file.stem for file in arrays}
    others = (file for file in below if suffix_of(file) in _UNREAD_SUFFIXES)
    unread = some_of(
        file.relative_to(folder).as_posix() for file in others if file.stem not in stems
    )
    if unread:
        notice(f"{folder}: {unread} are not read. Save every bag in one kind of file.")
    if companions.label_folder(arrays) is None:
        return files
    by_id = {companions.bag_id(file): file for file in files.values()}
    if len(by_id) < len(files):
        kinds = dict.fromkeys(file.parent.relative_to(folder).as_posix() for file in arrays)
        raise DataError(
            f"{folder}: it has features in each of {some_of(kinds)}. Give one of those."
        )
    return by_id


def with_own_labels(folder: Path, options: Options, label_folder: Path | None) -> Options:
    """The options with the folder's table of labels. One that mimljax wrote does not count."""
    tables = [file for file in visible_files(folder, *TABLE_SUFFIXES) if not holds_own_output(file)]
    if label_folder is not None and all(file.name.startswith("split") for file in tables):
        # Nobody asked for these labels, so the bags that they leave out are no error.
        unlabelled = options.unlabelled or "unknown"
        return options.but(labels_files=(label_folder, *tables), unlabelled=unlabelled)
    tables = list(filter(is_named_labels, tables)) or tables
    if len(tables) > 1:
        raise DataError(
            f"{folder}: the labels could be in {some_of(table.name for table in tables)}. "
            f"Choose one with {option('labels_file')}, or repeat that to join them."
        )
    return options.but(labels_files=tuple(tables))
