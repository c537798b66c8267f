"""What every reader shares: its options, its errors and its limits."""

import contextlib
import dataclasses
import math
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from mimljax.bags import Bags
from mimljax.bags.sound import Frontend

MAX_FILE_BYTES = 64 * 2**30
MAX_FEATURES = 1_000_000
MAX_NESTING = 32
FILES_PER_REPORT = 16
_ALWAYS_ALLOWED_BYTES = 2**29
_MAX_EXPANSION = 500


class DataError(ValueError):
    """A file cannot be read as it is. The message says where, and how to fix it."""


class DataNotice(UserWarning):
    """A reader made a choice that its user should know of."""


def notice(message: str) -> None:
    warnings.warn(message, DataNotice, stacklevel=2)


def option(name: str) -> str:
    """An option as it is spelled in Python and on the command line."""
    return f"{name}= (--{name.replace('_', '-')})"


def as_names(names: Any) -> tuple[str, ...]:
    """An argument that may be one name, several, or None."""
    if isinstance(names, str | int | float):
        return (str(names),)
    return () if names is None else tuple(map(str, names))


@contextlib.contextmanager
def explained(name: object) -> Iterator[None]:
    """Turn an error that is raised while a file is read into a `DataError` that names the file."""
    try:
        yield
    except (DataError, MemoryError, PermissionError, FileNotFoundError, Warning):
        raise
    except Exception as error:
        # The libraries behind the binary formats fail in too many ways to list. A ValueError
        # that ends in a full stop is taken for one of mimljax's, which already says what to do.
        if isinstance(error, ValueError) and str(error).endswith("."):
            raise DataError(f"{name}: {error}") from error
        raise DataError(
            f"{name}: it is damaged, or not the kind of file that its name says ({error}). "
            f"Save it again, or set {option('format')}."
        ) from error


@dataclasses.dataclass(frozen=True)
class Options:
    """How to read a file. `read_bags` describes the fields that are not described here."""

    format: str | None = None
    bag_column: str | None = None
    id_prefixes: tuple[str, ...] = ()
    """The columns named before the last in `bag_column`. Their values start each id."""
    labels: tuple[str, ...] = ()
    labels_files: tuple[Path, ...] = ()
    truth_file: Path | None = None
    known_file: Path | None = None
    truth_column: str | None = None
    features: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    label_separator: str = ";"
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    variable: str | None = None
    orientation: str | None = None
    label_orientation: str | None = None
    union_labels: bool = False
    verbatim_labels: bool = False
    negative_label: str | None = None
    join_by: str | None = None
    unlabelled: str | None = None
    missing: tuple[str, ...] = ()
    blank: str | None = None
    presence_column: str | None = None
    verbatim_ids: bool = False
    on_disk: bool | None = None
    encoder: Any = None
    window: float | None = None
    hop: float | None = None
    sample_rate: int | None = None
    progress: Callable[[float], None] | None = None
    names_a_bag: Callable[[str], bool] | None = None
    """For a table of labels: whether a text is the id of a bag that has been read."""
    source: Path | None = None
    """What the instances are read from, which a folder of labels may hold too."""
    labels_option: str = "labels"
    """The option that chooses this table's columns of labels, for messages."""
    is_of_one_bag: bool = False
    """Whether the table's rows are one bag's instances, so that no column need name the bag."""
    has_events: bool = False
    """Whether each row is an event, so that an empty label is no event and not a missing one."""
    classes: tuple[str, ...] = ()
    """The classes of the model that will predict. Such a name is a class even if it is NA or no."""
    feature_count: int | None = None
    """That of the model that will predict."""
    frontend: Frontend | None = None
    """That of the model that will predict, if it was trained on sound."""

    def but(self, **changes: Any) -> "Options":
        return dataclasses.replace(self, **changes)

    @property
    def is_of_labels(self) -> bool:
        return self.names_a_bag is not None

    @property
    def for_sound(self) -> list[str]:
        """The options that are set, and that only sound files can follow."""
        names = "encoder", "window", "hop", "sample_rate"
        return [name for name in names if getattr(self, name) is not None]

    @property
    def tables(self) -> list[Path]:
        """The further files and folders that the options name."""
        return [path for path in (*self.labels_files, self.truth_file, self.known_file) if path]

    def with_id_columns(self, columns: tuple[str, ...]) -> "Options":
        if not columns:
            return self
        return self.but(bag_column=columns[-1], id_prefixes=columns[:-1])


class Reading(NamedTuple):
    """The bags that were read, and what is known of where they came from."""

    bags: Bags
    how: dict[str, str]
    """The choices that the reader made, as text for `inspect` to show. No reader consults it."""
    files: tuple[Path, ...] = ()
    """Files that were read besides the one named."""
    is_table: bool = False
    """Whether the source had a row for each instance, so that a label could pass for a feature."""
    sheet: str | None = None
    """The sheet that the instances came from, if they came from a workbook."""
    joined_by: str | None = None
    """The column of the table of labels by which bags were merged, if any were."""
    is_on_disk: bool = False
    """Whether the features were left in their files, to be read when they are needed."""

    def including(self, name: object, role: str, bags: Bags, files: Iterable[Path]) -> "Reading":
        """This reading with `bags`, which further files have given labels, truth or names."""
        how = self.how | {role: str(name)}
        return self._replace(bags=bags, how=how, files=(*self.files, *files))


def refuse_expansion(path: Path, declared_bytes: int, what: str) -> None:
    """Refuse a small file that would unpack, or fill in, to a vast one."""
    allowed = min(MAX_FILE_BYTES, max(_ALWAYS_ALLOWED_BYTES, _MAX_EXPANSION * path.stat().st_size))
    if declared_bytes > allowed:
        raise DataError(
            f"{path}: {what} would take {declared_bytes / 2**30:,.1f} GiB, over the limit of "
            f"{allowed / 2**30:,.1f} GiB for a file of this size. Check that it is not damaged; "
            "if it is right, load it yourself and use Bags.from_list."
        )


def refuse_dense_size(path: Path, shape: tuple[int, int]) -> None:
    if shape[1] > MAX_FEATURES:
        raise DataError(
            f"{path}: it declares {shape[1]:,} features, over the limit of {MAX_FEATURES:,}. "
            "Check that it is not damaged, or reduce the features first."
        )
    refuse_expansion(path, 8 * math.prod(shape), f"its {shape[0]:,} x {shape[1]:,} values")


def open_archive(path: Path) -> zipfile.ZipFile:
    with zipfile.ZipFile(path) as archive:
        refuse_expansion(path, sum(part.file_size for part in archive.infolist()), "unpacking it")
    return zipfile.ZipFile(path)
