"""`read_bags`: tells what a file is, and hands it to its reader."""

import errno
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from mimljax.bags import Bags
from mimljax.bags.checks import some_of
from mimljax.bags.sound import EncoderFunction, Frontend
from mimljax.io import gaps
from mimljax.io.common import (
    MAX_FILE_BYTES,
    DataError,
    Options,
    Reading,
    as_names,
    explained,
    notice,
    option,
)
from mimljax.io.contents import SUFFIXES, data_in, holds_sound
from mimljax.io.formats import (
    arff,
    arrays,
    bag_tables,
    birdsong,
    classic,
    folders,
    matlab,
    recordings,
)
from mimljax.io.labels import leaks
from mimljax.io.labels.joining import join_labels
from mimljax.io.labels.names import negatives_as_novel
from mimljax.io.labels.timed import with_timed_labels
from mimljax.io.tables.assembly import read_table
from mimljax.io.tables.frames import frame_table
from mimljax.io.tables.sources import (
    TABLES,
    suffix_of,
)
from mimljax.io.text import COMPRESSIONS, Text
from mimljax.storage import StrPath

READERS: dict[str, Callable[[Path, Options], Reading]] = {
    "arff": arff.read_arff,
    "mat": matlab.read_matlab,
    "npz": arrays.read_npz,
    "h5": folders.read_slide,
    "pt": folders.read_slide,
    "sparse": classic.read_sparse,
    "c45": classic.read_c45,
}
_CHOICES = {
    "format": (*TABLES, *READERS),
    "unlabelled": ("drop", "unknown", "empty"),
    "blank": ("empty", "unknown"),
    "decimal": (".", ","),
    "orientation": ("rows", "columns"),
    "label_orientation": ("rows", "columns"),
}


def _format_of(path: Path, options: Options) -> str:
    suffix = suffix_of(path)
    if not path.is_file():
        raise DataError(f"{path}: this is not an ordinary file. Save the data to a file first.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise DataError(f"{path}: it is over the limit of {MAX_FILE_BYTES >> 30} GiB. Split it.")
    if suffix in (".xls", ".ods", ".numbers"):
        raise DataError(f"{path}: {suffix} files are not read. Save it as .xlsx or CSV.")
    if path.suffix.lower() in COMPRESSIONS and SUFFIXES.get(suffix, "csv") not in ("csv", "arff"):
        raise DataError(f"{path}: only text files are read compressed. Unpack it.")
    if suffix == ".npy":
        raise DataError(f"{path}: a .npy file is one bag. Give the folder that holds them all.")
    if options.format or suffix in SUFFIXES:
        return options.format or SUFFIXES[suffix]
    text = Text(path, options.but(progress=None))
    if classic.looks_sparse(text):
        return "sparse"
    has_names_file = suffix in (".data", ".test") and path.with_suffix(".names").exists()
    return "c45" if has_names_file or classic.looks_c45(text) else "csv"


def _read_path(source: Path, options: Options) -> Reading:
    path = data_in(source, options) if source.is_dir() else source
    if isinstance(path, list):
        return bag_tables.read_bag_tables(source, path, options)
    if path.is_dir():
        return folders.read_folder(path, options)
    if path.suffix.lower() == ".names":
        path = path.with_suffix(".data")
    if any(map(path.samefile, options.labels_files)):
        raise DataError(
            f"{path}: it is given as its own file of labels. Save the labels in a file of their "
            f"own, or name their columns with {option('labels')}."
        )
    is_birdsong = path.name.endswith(birdsong.FEATURES_SUFFIX) and (
        source.is_dir() or (not options.format and birdsong.sibling(path, "bag_labels").exists())
    )
    if is_birdsong:
        reading = birdsong.read_birdsong(path, options)
    else:
        kind = _format_of(path, options)
        if kind in TABLES and bag_tables.is_one_bag(path, options):
            reading = bag_tables.read_bag_tables(path, [path], options)
        elif kind in TABLES:
            reading = read_table(TABLES[kind](path, options), options)
        else:
            reading = READERS[kind](path, options)
    return reading._replace(files=(path, *reading.files))


def _check_options(options: Options) -> None:
    for name, choices in _CHOICES.items():
        if getattr(options, name) not in (None, *choices):
            raise DataError(
                f"{option(name)} must be one of {some_of(choices)}, not {getattr(options, name)!r}."
            )
    is_delimiter_valid = options.delimiter is None or len(options.delimiter) == 1
    if not options.label_separator or not is_delimiter_valid:
        raise DataError(
            f"{option('delimiter')} must be one character, and {option('label_separator')} at "
            "least one."
        )
    try:
        "a".encode(options.encoding or "utf-8")
    except LookupError:
        raise DataError(f"{options.encoding!r} is not an encoding. Try utf-8 or cp1252.") from None


def _note_unknown_labels(bags: Bags, source: str) -> None:
    if bags.labels is None or not bags.unknown.any():
        return
    ids = some_of(bags.ids[bag] for bag in np.flatnonzero(bags.unknown.any(1)).tolist())
    classes = some_of(bags.class_names[column] for column in np.flatnonzero(bags.unknown.any(0)))
    notice(
        f"{source}: the bags {ids} have labels that are missing, for the classes {classes} "
        f"({bags.unknown.sum():,} in all). These are read as unknown, and are neither trained on "
        f"nor scored. If an empty cell means no class, set {option('blank')} to 'empty'. If a word "
        f"such as NA, UNK or -1 is a class, set {option('verbatim_labels')}."
    )


def _require_existing(path: Path) -> None:
    if not path.exists():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))


def read(source: Any, options: Options) -> Reading:
    """`read_bags` for callers that also want to know how the source was read."""
    _check_options(options)
    is_frame = hasattr(source, "columns")
    if not is_frame and not isinstance(source, str | os.PathLike):
        raise TypeError(
            f"Give a path or a DataFrame, not {type(source).__name__}. "
            "For arrays, use Bags.from_list."
        )
    if is_frame:
        name = "The DataFrame"
    else:
        name = os.fspath(source)
        source = Path(source)
        _require_existing(source)
        options = options.but(source=source)
    for table in options.tables:
        _require_existing(table)
        if not (table.is_file() or table.is_dir()):
            raise DataError(f"{table}: this is not an ordinary file. Save it to a file first.")
    timed = options
    if options.truth_file or options.known_file:  # `truth_column` is then theirs.
        options = options.but(truth_column=None)
    if not is_frame and holds_sound(source, options):
        reading = recordings.read_recordings(source, timed)
    elif options.for_sound:
        raise DataError(
            f"{name}: {option(options.for_sound[0])} is for sound files, and this holds none. "
            "Leave it out."
        )
    else:
        with explained(name):
            if is_frame:
                reading = read_table(frame_table(source), options)
            else:
                reading = _read_path(source, options)
    if not set(options.labels_files) <= set(reading.files):
        reading = join_labels(reading, name, options)
    if options.join_by and reading.joined_by is None:
        raise DataError(f"{name}: {option('join_by')} needs a table. Give {option('labels_file')}.")
    if options.on_disk and not reading.is_on_disk:
        raise DataError(
            f"{name}: {option('on_disk')} needs an .h5 or .pt file, or a folder with such a file "
            "or a .npy for each bag. Leave it out."
        )
    if options.negative_label is not None:
        reading = reading._replace(bags=negatives_as_novel(reading.bags, options.negative_label))
    _note_unknown_labels(reading.bags, " + ".join(map(str, options.labels_files)) or name)
    reading = with_timed_labels(reading, name, timed)
    bags = gaps.with_missing_words(reading.bags, name, options)
    if reading.is_table:
        bags = leaks.without_label_copies(bags, name, options)
    return reading._replace(bags=bags)


def _frontend_of(model: Any) -> Frontend | None:
    frontend: Frontend | None = getattr(model, "frontend_", None)
    if model is not None and frontend is None:
        raise ValueError("like= must be a classifier that was trained on sound. Leave it out.")
    return frontend


def read_bags(
    path: Any,
    *,
    format: str | None = None,
    bag_column: str | Iterable[str] | None = None,
    labels: str | Iterable[str] | None = None,
    labels_file: StrPath | Iterable[StrPath] | None = None,
    truth_file: StrPath | None = None,
    known_file: StrPath | None = None,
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
    union_labels: bool = False,
    verbatim_labels: bool = False,
    negative_label: str | int | None = None,
    join_by: str | None = None,
    unlabelled: str | None = None,
    missing: str | float | Iterable[str | float] | None = None,
    blank: str | None = None,
    presence_column: str | None = None,
    verbatim_ids: bool = False,
    on_disk: bool | None = None,
    encoder: StrPath | EncoderFunction | None = None,
    window: float | None = None,
    hop: float | None = None,
    sample_rate: int | None = None,
    like: Any = None,
    progress: Callable[[float], None] | None = None,
) -> Bags:
    """Read bags from a file, a folder or a DataFrame.

    A table has a row for each instance, in any order. Most files need no option. Column names
    ignore case and spacing, and may be patterns such as `"mfcc_*"`. A label of `NA` is unknown,
    and a column `known_label` holds instance labels to train on. A choice that you should know of
    is reported as a warning.

    Args:
        path: A table (CSV, TSV, xlsx, Parquet or a DataFrame), ARFF, .mat, .npz, C4.5 or sparse
            file, or a folder with a sound, .h5, .pt or .npy file or a table for each bag, in any of
            its subfolders. Text may be compressed.
        format: Overrules the file's name: `"csv"`, `"headerless"`, `"xlsx"`, `"parquet"`,
            `"arff"`, `"mat"`, `"npz"`, `"h5"`, `"pt"`, `"sparse"` or `"c45"`.
        bag_column: The column of bag ids; by default `bag`. Several, such as `["site", "file"]`,
            give ids like `north/rec1`.
        labels: One column of class names (by default `labels`), or several columns that each
            say yes or no to a class. In .mat and .npz files, the variable.
        labels_file: A table with a row for each bag or for each event; a folder with a Raven
            table or an Audacity track for each recording; a list of those, to be joined; or Mulan's
            XML list for an ARFF file.
        truth_file: A table of timed events, such as Raven's or DCASE's, or a folder of them, for
            scoring only.
        known_file: Such a table to train on. It may cover just a few of the recordings.
        truth_column: Instance labels, for scoring only; by default `instance_label`. With a table
            of timed events, its column of labels.
        features: The feature columns; by default all that have no other role.
        keep: Columns to carry along as text, in `Bags.columns`.
        label_separator: What joins the names in a cell of labels.
        delimiter: The character between cells; by default a comma, semicolon, tab or bar.
        decimal: The decimal mark, `"."` or `","`; by default whichever fits.
        encoding: By default UTF-8, UTF-16 or Windows-1252, whichever fits.
        sheet: The name of a workbook's sheet.
        variable: The variable that holds the bags, in a .mat, .npz, .h5 or .pt file.
        orientation: Whether instances are the `"rows"` or `"columns"` of a bag's matrix.
        label_orientation: Whether bags are the `"rows"` or `"columns"` of a square label matrix.
        union_labels: Give each bag the labels of all its rows, where they may differ.
        verbatim_labels: Take each label for a class, as it is written: `Co` and `CO` are two, and
            `NA`, `no` and `0` are classes.
        negative_label: The label that means no class, such as `0` or `"normal"`.
        join_by: A column of the table of labels, such as the patient. Bags that share a value in
            it become one.
        unlabelled: For bags with no row in the table of labels: `"drop"` them, or take their
            labels as `"unknown"` or as `"empty"`. By default they are an error.
        missing: More words or numbers that mean unknown, among labels and features alike.
            `"*"` is any text among the features.
        blank: What an empty or null cell of labels means: `"empty"`, for no labels, or
            `"unknown"`. By default that follows from what its column holds.
        presence_column: The column that says whether each row's label is present or absent, or
            `"none"`. `"code=P"` also gives its value for present. By default it is found by its
            name, such as `label_type`.
        verbatim_ids: Rows with one id are one bag, even if they differ in site or patient, or the
            ids look like measurements.
        on_disk: Leave the features of .h5, .pt or .npy files or of sound on disk, to be read
            when they are needed. By default that is done above 512 MiB, and for sound above
            128 MiB.
        encoder: What turns sound into features: `"spectrogram"`, the default; `"birdnet"`; a
            model's file; or a function from waveforms, `[windows, samples]`, and their sample rate
            to `[windows, features]`.
        window: The seconds of sound in an instance; by default 0.5, or what a model's file takes.
        hop: The seconds from one window to the next; by default half a window.
        sample_rate: The rate at which the encoder hears; by default its own, or else the median of
            the recordings'.
        like: A classifier that was trained on sound. Its encoder, rate and windows are used.
        progress: Called now and then with the fraction that has been read.

    Returns:
        `Bags` with `[instances, features]` instances, and whatever labels, truth and names the
        source has. A missing feature is NaN.

    Raises:
        ValueError: If the file is damaged or ambiguous. The message names the option to set.
        FileNotFoundError: If `path` or a table that is named does not exist.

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
    settings = {name: value for name, value in locals().items() if name != "path"}
    settings["labels"] = as_names(labels)
    settings["features"] = as_names(features)
    settings["keep"] = as_names(keep)
    settings["missing"] = as_names(missing)
    tables = [labels_file] if isinstance(labels_file, str | os.PathLike) else labels_file
    settings["labels_files"] = tuple(map(Path, tables or ()))
    del settings["labels_file"]
    for name in ("truth_file", "known_file"):
        settings[name] = None if settings[name] is None else Path(settings[name])
    settings["frontend"] = _frontend_of(settings.pop("like"))
    settings["negative_label"] = None if negative_label is None else str(negative_label)
    options = Options(**settings).with_id_columns(as_names(bag_column))
    return read(path, options).bags
