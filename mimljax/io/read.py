"""`read_bags`: tells what a file is, and hands it to its reader."""

import errno
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from mimljax.bags import Bags
from mimljax.bags.checks import some_of
from mimljax.io import arff, arrays, birdsong, classic, matlab, sheets
from mimljax.io.common import MAX_FILE_BYTES, DataError, Options, Reading, notice, option
from mimljax.io.joining import join_labels
from mimljax.io.table import read_table
from mimljax.storage import StrPath

Reader = Callable[[Path, Options], Reading]


def _table_reader(open_sheet: Callable[[Path, Options], sheets.Sheet]) -> Reader:
    return lambda path, options: read_table(open_sheet(path, options), options)


READERS: dict[str, Reader] = {
    "csv": _table_reader(sheets.delimited_sheet),
    "headerless": _table_reader(sheets.delimited_sheet),
    "xlsx": _table_reader(sheets.workbook_sheet),
    "parquet": _table_reader(sheets.parquet_sheet),
    "arff": arff.read_arff,
    "mat": matlab.read_matlab,
    "npz": arrays.read_npz,
    "sparse": classic.read_sparse,
    "c45": classic.read_c45,
}
_SUFFIXES = {
    ".xlsx": "xlsx",
    ".xlsm": "xlsx",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".arff": "arff",
    ".mat": "mat",
    ".npz": "npz",
}
_CHOICES = {
    "format": tuple(READERS),
    "decimal": (".", ","),
    "orientation": ("rows", "columns"),
    "label_orientation": ("rows", "columns"),
}


def _folder_reader(folder: Path) -> tuple[Path, Reader]:
    if arrays.visible_files(folder, ".npy"):
        return folder, arrays.read_npy_folder
    if len(features := arrays.visible_files(folder, birdsong.FEATURES_SUFFIX)) == 1:
        return features[0], birdsong.read_birdsong
    if len(data := arrays.visible_files(folder, *_SUFFIXES, ".csv", ".tsv", ".data")) == 1:
        return _reader(data[0], Options())
    raise DataError(
        f"{folder}: this folder holds {some_of(file.name for file in data) or 'no data file'}. "
        "Give one file, a folder with a .npy for each bag, or one with *_features.txt and "
        "*_bag_labels.txt."
    )


def _reader(path: Path, options: Options) -> tuple[Path, Reader]:
    suffix = path.suffix.lower()
    if path.is_dir():
        return _folder_reader(path)
    if not path.is_file():
        raise DataError(f"{path}: this is not an ordinary file. Save the data to a file first.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise DataError(f"{path}: it is over the limit of {MAX_FILE_BYTES >> 30} GiB. Split it.")
    if suffix in (".xls", ".ods", ".numbers"):
        raise DataError(f"{path}: {suffix} files are not read. Save it as .xlsx or CSV.")
    if suffix == ".npy":
        raise DataError(f"{path}: a .npy file is one bag. Give the folder that holds them all.")
    if options.format or suffix in _SUFFIXES:
        return path, READERS[options.format or _SUFFIXES[suffix]]
    if (
        path.name.endswith(birdsong.FEATURES_SUFFIX)
        and birdsong.sibling(path, "bag_labels").exists()
    ):
        return path, birdsong.read_birdsong
    if suffix not in (".csv", ".tsv"):
        data = path.with_suffix(".data") if suffix == ".names" else path
        if classic.looks_sparse(data, options):
            return data, classic.read_sparse
        if (
            data.suffix in (".data", ".test") and data.with_suffix(".names").exists()
        ) or classic.looks_c45(data, options):
            return data, classic.read_c45
    return path, READERS["csv"]


def _check_options(options: Options) -> None:
    for name, choices in _CHOICES.items():
        if getattr(options, name) not in (None, *choices):
            raise DataError(
                f"{option(name)} must be one of {some_of(choices)}, not {getattr(options, name)!r}."
            )
    if not options.label_separator or (
        options.delimiter is not None and len(options.delimiter) != 1
    ):
        raise DataError(
            f"{option('delimiter')} must be one character, and {option('label_separator')} at "
            "least one."
        )


def _read(source: Any, options: Options) -> Reading:
    if hasattr(source, "columns"):
        return read_table(sheets.frame_sheet(source), options)
    path, reader = _reader(source, options)
    if options.labels_file is not None and options.labels_file.samefile(path):
        raise DataError(
            f"{path}: it is given as its own file of labels. Save the labels in a file of their "
            f"own, or name their columns with {option('labels')}."
        )
    reading = reader(path, options)
    return reading._replace(files=(path, *reading.files))


def _note_unknown_labels(bags: Bags, source: str) -> None:
    if bags.labels is None or not bags.unknown.any():
        return
    ids = some_of(bags.ids[bag] for bag in np.flatnonzero(bags.unknown.any(1)).tolist())
    classes = some_of(bags.class_names[column] for column in np.flatnonzero(bags.unknown.any(0)))
    notice(
        f"{source}: the bags {ids} have labels that are missing, for the classes {classes}. These "
        "are read as unknown, and are neither trained on nor scored. Where a class is absent, "
        "write 0 in its column, or leave it out of the list of names."
    )


def read(source: Any, options: Options) -> Reading:
    _check_options(options)
    is_frame = hasattr(source, "columns")
    if not is_frame and not isinstance(source, str | os.PathLike):
        raise TypeError(
            f"Give a path or a DataFrame, not {type(source).__name__}. "
            "For arrays, use Bags.from_list."
        )
    source, name = (source, "The DataFrame") if is_frame else (Path(source), os.fspath(source))
    for path in (None if is_frame else source, options.labels_file):
        if path is not None and not path.exists():
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
    try:
        reading = _read(source, options)
        if options.labels_file is not None and options.labels_file not in reading.files:
            reading = join_labels(reading, name, options.labels_file, options)
    except (DataError, MemoryError, PermissionError, FileNotFoundError, Warning):
        raise
    except Exception as error:
        # The libraries behind the binary formats fail in too many ways to list.
        if isinstance(error, ValueError) and str(error).endswith("."):
            raise DataError(f"{name}: {error}") from error
        raise DataError(
            f"{name}: it is damaged, or not the kind of file that its name says ({error}). "
            f"Save it again, or set {option('format')}."
        ) from error
    _note_unknown_labels(reading.bags, os.fspath(options.labels_file or name))
    return reading


def _names(names: str | Iterable[str] | None) -> tuple[str, ...]:
    return () if names is None else (names,) if isinstance(names, str) else tuple(map(str, names))


def read_bags(
    path: Any,
    *,
    format: str | None = None,
    bag_column: str | None = None,
    labels: str | Iterable[str] | None = None,
    labels_file: StrPath | None = None,
    truth_column: str | None = None,
    features: str | Iterable[str] | None = None,
    keep: str | Iterable[str] | None = None,
    label_separator: str = ";",
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    variable: str | None = None,
    orientation: str | None = None,
    label_orientation: str | None = None,
    progress: Callable[[float], None] | None = None,
) -> Bags:
    """Read bags from a file, a folder or a DataFrame.

    A table has a row for each instance, in any order. Most files need no option. Column names
    ignore case and spacing, and may be patterns such as `"mfcc_*"`. A label of `NA` is unknown,
    and a column `known_label` holds instance labels to train on. A choice that you should know of
    is reported as a warning.

    Args:
        path: A table (CSV, TSV, xlsx, Parquet or a DataFrame), ARFF, .mat, .npz, C4.5 or sparse
            file, or a folder.
        format: Overrules the file's name: `"csv"`, `"headerless"`, `"xlsx"`, `"parquet"`,
            `"arff"`, `"mat"`, `"npz"`, `"sparse"` or `"c45"`.
        bag_column: The column of bag ids; by default `bag`.
        labels: One column of class names (by default `labels`), or several 0/1 columns.
            In .mat and .npz files, the variable.
        labels_file: A table with a row for each bag, or Mulan's XML list for an ARFF file.
        truth_column: Instance labels, for scoring only; by default `instance_label`.
        features: The feature columns; by default all that have no other role.
        keep: Columns to carry along as text, in `Bags.columns`.
        label_separator: What joins the names in a cell of labels.
        delimiter: The character between cells; by default a comma, semicolon, tab or bar.
        decimal: The decimal mark, `"."` or `","`; by default whichever fits.
        encoding: By default UTF-8, UTF-16 or Windows-1252, whichever fits.
        sheet: The name of a workbook's sheet.
        variable: The variable that holds the bags, in a .mat or .npz file.
        orientation: Whether instances are the `"rows"` or `"columns"` of a bag's matrix.
        label_orientation: Whether bags are the `"rows"` or `"columns"` of a square label matrix.
        progress: Called now and then with the share that has been read.

    Returns:
        `Bags` with `[instances, features]` instances, and whatever labels, truth and names the
        source has. A missing feature is NaN.

    Raises:
        ValueError: If the file is damaged or ambiguous. The message names the option to set.
        FileNotFoundError: If `path` or `labels_file` does not exist.

    Examples:
        >>> import pandas as pd
        >>> import mimljax
        >>> table = pd.DataFrame(
        ...     [
        ...         ["dawn", "jay;wren", "0:01", 4.2, 0.30],
        ...         ["noon", "wren", "0:04", 1.1, 0.85],
        ...         ["dawn", "jay;wren", "0:09", 2.6, 0.45],
        ...     ],
        ...     columns=["clip", "labels", "start", "pitch", "length"],
        ... )
        >>> bags = mimljax.read_bags(table, bag_column="clip", keep="start")
        >>> bags.ids, bags.class_names, bags.feature_names
        (('dawn', 'noon'), ('jay', 'wren'), ('pitch', 'length'))
        >>> bags.columns["start"].tolist()
        ['0:01', '0:09', '0:04']
    """
    options = Options(
        format=format,
        bag_column=bag_column,
        labels=_names(labels),
        labels_file=None if labels_file is None else Path(labels_file),
        truth_column=truth_column,
        features=_names(features),
        keep=_names(keep),
        label_separator=label_separator,
        delimiter=delimiter,
        decimal=decimal,
        encoding=encoding,
        sheet=sheet,
        variable=variable,
        orientation=orientation,
        label_orientation=label_orientation,
        progress=progress,
    )
    return read(path, options).bags
