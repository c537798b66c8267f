"""A folder of results, with a file for each slide or recording."""

import contextlib
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path, PureWindowsPath
from typing import IO

from mimljax.bags.checks import some_of
from mimljax.io.labels.matching import without_suffixes
from mimljax.storage import Drafts, legal_name

Writer = Callable[[IO[bytes]], object]

# What Windows allows in no name, and a name of dots, which would lead out of the folder.
_ILLEGAL = re.compile(r'[\x00-\x1f<>:"|?*]|^\.+$')


def _folders_and_name(name: str, shared: int) -> list[str]:
    parts = PureWindowsPath(name).parts[shared:] or ("_",)
    return [_ILLEGAL.sub(lambda found: f"%{ord(found[0][0]):02X}", part) for part in parts]


def file_names(names: Sequence[str], folder: Path, suffix: str) -> list[Path]:
    """A path inside `folder` for each name, with its subfolders: `north/a.wav` gives `north/a`.

    Of names that are absolute or start further up, the folders that they all share are left out.
    """
    paths = [PureWindowsPath(name) for name in names]
    is_rooted = [bool(path.root) or ".." in path.parts for path in paths]
    rooted = [path.parts[:-1] for path, flag in zip(paths, is_rooted, strict=True) if flag]
    levels = zip(*rooted, strict=False)
    shared = len(list(itertools.takewhile(lambda level: len(set(level)) == 1, levels)))
    parts = [
        _folders_and_name(name, max(shared, bool(path.root)) if flag else 0)
        for name, path, flag in zip(names, paths, is_rooted, strict=True)
    ]
    # The names a.wav and a.flac keep their suffixes. Many disks do not tell A from a.
    stems = [[*folders, without_suffixes(last)] for *folders, last in parts]
    counts = Counter("/".join(stem).casefold() for stem in stems)
    chosen = [
        stem if counts["/".join(stem).casefold()] == 1 else whole
        for stem, whole in zip(stems, parts, strict=True)
    ]
    keys = ["/".join(path).casefold() for path in chosen]
    counts = Counter(keys)
    twins = some_of(name for name, key in zip(names, keys, strict=True) if counts[key] > 1)
    if twins:
        raise ValueError(f"{twins} would share one file in {folder}. Give them distinct names.")
    return [folder.joinpath(*map(legal_name, [*path[:-1], path[-1] + suffix])) for path in chosen]


@contextlib.contextmanager
def made_folders(files: Iterable[Path]) -> Iterator[None]:
    """Make the files' folders. After a failure, those that were made are removed again."""
    missing = {folder for file in files for folder in file.parents if not folder.exists()}
    try:
        for folder in sorted(missing):
            folder.mkdir(exist_ok=True)
        yield
    except BaseException:
        for folder in sorted(missing, reverse=True):
            with contextlib.suppress(OSError):
                folder.rmdir()
        raise


def write_files(writers: dict[Path, Writer]) -> None:
    """Every file is replaced, or none is."""
    with made_folders(writers), Drafts() as drafts:
        for path, write in writers.items():
            with drafts.open(path) as file:
                write(file)
