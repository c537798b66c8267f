"""Labels from a second file with a row for each bag, joined by id."""

import dataclasses
from pathlib import Path

import numpy as np

from mimljax.bags import Bags, checks
from mimljax.io import names, sheets
from mimljax.io.cells import as_text, name_key
from mimljax.io.common import DataError, Options, Reading, notice, option
from mimljax.io.labelling import BagColumns, Coded
from mimljax.io.roles import Header, looks_like_id
from mimljax.io.sheets import Sheet


def _label_sheet(path: Path, options: Options) -> Sheet:
    if path.suffix.lower() in sheets.SHEET_SUFFIXES:
        return sheets.SHEET_SUFFIXES[path.suffix.lower()](path, options)
    start, rows, how = sheets.open_delimited(path, options)
    if start.header is None:
        raise sheets.no_header(str(path), start.rows, options)
    header = [as_text(cell) for cell in sheets.trimmed(start.rows[start.header][1])]
    body = list(rows)[start.header + 1 :]
    if len(header) == 2 and header[1].strip("[]").casefold() == "labels":
        # Rows may be ragged, with one label in each further cell.
        header = [header[0], "labels"]
        body = [(line, [row[0], options.label_separator.join(row[1:])]) for line, row in body]
    return Sheet(str(path), header, sheets.chunked(str(path), body, len(header)), how)


def _open(path: Path, options: Options) -> tuple[Sheet, Header, int]:
    sheet = _label_sheet(path, options)
    header = Header(sheet)
    return sheet, header, header.bag_column(options)


def _label_columns(header: Header, taken: set[int], options: Options) -> list[int]:
    """Unless they are named, they are all the columns that have no other use."""
    if named := header.label_columns(options, taken):
        return named
    rest = [c for c in range(len(header.names)) if c not in taken and not header.is_saved_index(c)]
    if not rest:
        raise DataError(f"{header.source}: it has no column of labels. Add one named 'labels'.")
    doubtful = [header.names[column] for column in rest if looks_like_id(header.names[column])]
    if 0 < len(doubtful) < len(rest):
        raise DataError(
            f"{header.source}: it is not clear whether {checks.some_of(doubtful)} hold labels. "
            f"Name the columns that do with {option('labels')}."
        )
    return rest


def _without_label_features(bags: Bags, label_columns: list[str], source: str) -> Bags:
    """A table that was merged with its labels holds them too."""
    keys, given = set(map(name_key, label_columns)), bags.feature_names or ()
    if not (leaked := [name for name in given if name_key(name) in keys]):
        return bags
    if len(leaked) == len(given):
        raise DataError(f"{source}: all its columns are labels. Add a column for each feature.")
    notice(f"{source}: {checks.some_of(leaked)} are columns of labels, so they are not features.")
    kept = [column for column, name in enumerate(given) if name_key(name) not in keys]
    return dataclasses.replace(
        bags,
        instances=bags.instances[:, kept],
        feature_names=tuple(given[column] for column in kept),
    )


def join_labels(
    reading: Reading, source: str, path: Path, options: Options, suffix: str = ""
) -> Reading:
    """Give the bags their labels. The table's ids may end in `suffix`, as file names do."""
    bags = reading.bags
    own = Options(
        bag_column=options.bag_column,
        labels=options.labels,
        label_separator=options.label_separator,
        encoding=options.encoding,
        sheet=None if "sheet" in reading.how else options.sheet,
    )
    try:
        sheet, header, bag = _open(path, own)
    except DataError as error:
        # The option may name the first file's column, where this one has the usual name.
        try:
            sheet, header, bag = _open(path, dataclasses.replace(own, bag_column=None))
        except DataError:
            raise error from None
    carried = Header(Sheet(source, list(bags.columns), iter(()), {}))
    lacking = [pattern for pattern in options.keep if not carried.matching(pattern)]
    kept = {column: Coded() for column in header.select(lacking, "carried columns")}
    columns = _label_columns(header, {bag, *kept}, own)
    gathered = BagColumns(sheet, bag, columns, own)
    for chunk in sheet.chunks:
        gathered.add(chunk)
        for column, coded in kept.items():
            coded.add(chunk.columns[column], chunk.lines)

    ids = gathered.checked_ids()
    if all(name.endswith(suffix) for name in ids) and set(ids) != set(bags.ids):
        ids = tuple(name.removesuffix(suffix) for name in ids)
    row_of = {name: row for row, name in enumerate(ids)}
    _refuse_unmatched(bags, row_of, source, path)
    rows = [row_of[name] for name in bags.ids]
    of_instance = np.repeat(np.unique(gathered.ids.codes, return_index=True)[1][rows], bags.sizes)
    texts = {
        sheet.header[column]: np.array(coded.values, object)[coded.codes[of_instance]]
        for column, coded in kept.items()
    }
    bags = dataclasses.replace(bags, columns={**bags.columns, **texts})
    labels = gathered.labels()
    bags = names.labelled(bags, labels and labels.of(rows))
    bags = _without_label_features(bags, [sheet.header[column] for column in columns], source)
    return Reading(bags, reading.how | {"labels": str(path)}, (*reading.files, path))


def _refuse_unmatched(bags: Bags, row_of: dict[str, int], source: str, path: Path) -> None:
    present, faults = set(bags.ids), []
    if unlabelled := [name for name in bags.ids if name not in row_of]:
        faults.append(f"the bags {checks.some_of(unlabelled)} of {source} have no row in it")
    if absent := [name for name in row_of if name not in present]:
        faults.append(f"its bags {checks.some_of(absent)} are not in {source}")
    if faults:
        raise DataError(
            f"{path}: {', and '.join(faults)}. Ids are text, so 007 is not 7; make the two agree."
        )
