"""Labels from one column of class names."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from mimljax.bags import words
from mimljax.bags.checks import some_of
from mimljax.bags.labels import Labels, sets_to_matrix
from mimljax.io.cells import factorize, is_fraction, is_number
from mimljax.io.common import DataError, Options, notice, option
from mimljax.io.labels import blanks, names
from mimljax.io.tables.table import Table

_MANY_NUMBERS = 20
_DOUBT = re.compile(r"^\?+\s*|\s*(\?+|\(\?\))$")
_MISSING_CODE = re.compile(r"-?9+|88+|77+")  # As SPSS and REDCap users write unknown.

Cells = Sequence[tuple[str, ...]]
"""The names in each distinct cell of a column."""


def _names_in(cells: Cells) -> set[str]:
    return {name for cell in cells for name in cell}


def _listed(cells: Cells) -> set[str]:
    """The names that stand beside another in some cell."""
    return _names_in([cell for cell in cells if len(cell) > 1])


def _without(cells: Cells, unwanted: set[str]) -> Cells:
    return [tuple(name for name in cell if name not in unwanted) for cell in cells]


def _refuse_measurements(
    table: Table, column: str, found: set[str], bag_count: int, options: Options
) -> None:
    """Refuse labels that are fractions or many scattered numbers, as a measurement's would be."""
    if len(found) < 2 or not all(map(is_number, found)):
        return
    fractions = set(filter(is_fraction, found))
    numbers = pd.to_numeric(pd.Series(list(found)), errors="coerce")
    are_class_numbers = numbers.min() <= 1 and numbers.max() < 2 * len(found)
    is_many = len(found) >= _MANY_NUMBERS and not are_class_numbers
    message = (
        f"{table.name}: the label column {column!r} has {len(found)} different numbers, such as "
        f"{some_of(sorted(fractions or found)[:3])}, as measurements would. Give each bag a class, "
        f"or choose another column with {option(options.labels_option)}. If these are classes, "
        f"set {option('verbatim_labels')}."
    )
    if fractions and (table.guesses_bag or len(found) > min(10, bag_count / 2)):
        raise DataError(message)
    if is_many and len(found) > bag_count / 4:
        raise DataError(message)
    if is_many:
        notice(message)


def _refuse_stray_words(table: Table, column: str, found: set[str]) -> None:
    """Refuse a column of yes and no that also holds one or two other words.

    Those probably mean unknown, in words that mimljax does not list. Reading them as a class would
    turn yes and no into classes too.
    """
    flags = {words.as_flag(name) for name in found if len(name) > 1 or name.isdigit()}
    strays = sorted(name for name in found if words.as_flag(name) is None)
    codes = [name for name in strays if _MISSING_CODE.fullmatch(name)]
    is_flagged = {True, False} <= flags and not any(map(is_number, set(strays) - set(codes)))
    if is_flagged and 0 < len(strays) < 3:
        raise DataError(
            f"{table.name}: the label column {column!r} says yes or no, but also "
            f"{some_of(strays)}. If that means unknown, set {option('missing')} to it. If all of "
            f"{some_of(sorted(found))} are classes, set {option('verbatim_labels')}."
        )


def _unknown_words(table: Table, cells: Cells, options: Options) -> set[str]:
    """The names that say that a bag's labels, or the rest of them, are not known."""
    found = _names_in(cells)
    given = {name for name in found if words.is_among(name, options.missing)}
    if options.verbatim_labels:
        return given | (found & {"?"})
    unknown = set(filter(words.says_missing, found)) | words.undecided(found - given)
    if table.is_declared or "NA" in _listed(cells):
        unknown.discard("NA")  # Here NA is a class, such as North America or neuraminidase.
    negative = () if options.negative_label is None else (options.negative_label,)
    unknown = {name for name in unknown if not words.is_among(name, negative)}
    return given | (unknown - set(options.classes))


def _says_yes_or_no(cells: Cells) -> bool:
    """Whether the only two names are a yes and a no, and no bag has both."""
    keys = set(map(words.spelling_key, _names_in(cells)))
    return not _listed(cells) and len(keys) == 2 and set(map(words.as_flag, keys)) == {True, False}


def _negatives(table: Table, cells: Cells, options: Options) -> set[str]:
    """The names, such as no or -1, that say that a bag has no class. Blanks are not among them."""
    found = _names_in(cells)
    listed = _listed(cells)
    if options.negative_label is not None:
        negatives = {name for name in found if words.is_among(name, [options.negative_label])}
        if not negatives:
            notice(
                f"{table.name}: none of the labels {some_of(sorted(found))} is "
                f"{options.negative_label!r}. Check the spelling of {option('negative_label')}."
            )
        return negatives
    if options.verbatim_labels:
        return set()
    has_empty_cells = not all(cells)
    if options.has_events:
        # Kinds of event may be called 0 and 1, or y and n, so only whole words count as flags.
        is_flagged = _says_yes_or_no(cells) and all(len(name) > 1 for name in found)
    else:
        is_flagged = _says_yes_or_no(cells) and has_empty_cells
    if is_flagged:
        return {name for name in found if not words.as_flag(name)} - set(options.classes)
    is_signed = table.implied is not None
    negatives = set(filter(names.is_negative, found - listed)) if is_signed else set()
    is_numbered = "1" in found and all(re.fullmatch("-1|[0-9]+", name) for name in found)
    # Among numbered classes, 0 or -1 may be a class or may mean none, so the choice is reported.
    if is_signed or listed or has_empty_cells:
        low = sorted(negatives)
    else:
        low = sorted(found & {"-1", "0"})
    if is_numbered and low and len(found - set(low)) > 1 and not options.classes:
        notice(
            f"{table.name}: among the labels {some_of(sorted(found, key=int))}, reading {low[0]} "
            f"as {'no class' if is_signed else 'a class'}. For a class, set "
            f"{option('verbatim_labels')}; for none, set {option('negative_label')} to it."
        )
    return negatives - set(options.classes)


def _doubted(cells: Cells, verbatim: set[str]) -> set[str]:
    return set(filter(_DOUBT.search, _names_in(cells) - verbatim))


def _missing_results(cells: Cells, verbatim: set[str], options: Options) -> set[str]:
    """The names that mean unknown in a column with one result for each bag.

    They are doubted results such as `MUT?`, and Python's `None` if another word, such as WT,
    already says that nothing was found.
    """
    found = _names_in(cells)
    is_spoken_for = "None" in verbatim or words.is_among("None", [options.negative_label or ""])
    spells_absence = any(map(words.names_absence, found - {"None"}))
    nones = found & {"None"} if spells_absence and not is_spoken_for else set()
    return _doubted(cells, verbatim) | nones


def _with_one_yes_and_one_no(cells: Cells, verbatim: set[str]) -> Cells:
    """Merge the spellings of yes, such as Yes, Y and 1, into the longest, and likewise for no."""
    found = sorted(_names_in(cells), key=lambda name: (len(name), name))
    keys = set(map(words.spelling_key, found))
    if _listed(cells) or len(keys) < 3 or set(found) <= verbatim:
        return cells
    if not words.are_flags(found, results=True) or all(map(is_number, found)):
        return cells
    name_of = {words.as_flag(name): name for name in found}
    return [tuple(name_of[words.as_flag(name)] for name in cell) for cell in cells]


def _as_labels(table: Table, cells: Cells, codes: np.ndarray, verbatim: set[str]) -> Labels:
    """Each row's labels. A name with a question mark, such as `jay?`, makes its class unknown."""
    doubted = _doubted(cells, verbatim)
    stems = {name: _DOUBT.sub("", name) if name in doubted else name for name in _names_in(cells)}
    uses = np.bincount(codes, minlength=len(cells)).clip(max=100)
    pairs = ((stems[name], times) for cell, times in zip(cells, uses, strict=True) for name in cell)
    spelled = names.spellings(pairs, table.name, verbatim)
    classes = tuple(sorted(set(spelled.values()), key=names.natural_order))

    def matrix_of(name_sets: Cells) -> np.ndarray:
        class_sets = [[spelled[stems[name]] for name in cell] for cell in name_sets]
        return sets_to_matrix(class_sets, classes)

    named = matrix_of(cells)
    sure = matrix_of(_without(cells, doubted))
    return Labels(sure, named & ~sure, classes).of(codes)


def from_names(
    table: Table, column: pd.Series, owners: np.ndarray, options: Options
) -> Labels | None:
    """Each row's labels. None if some are unknown, and no row names a class."""
    separator = "\0" if table.is_declared else options.label_separator
    codes, cells = factorize(
        column, lambda cell: names.split_labels(table.label_cell(cell), separator)
    )
    is_literal = options.verbatim_labels or table.is_declared
    verbatim = _names_in(cells) if is_literal else set(options.classes)
    if "+" not in _names_in(cells):  # A dash is a blank, unless a plus makes it a result.
        cells = _without(cells, {"-"} - verbatim - {options.negative_label or ""})
    is_blank = np.array([not cell for cell in cells], bool)[codes]
    is_of_sets = blanks.holds_sets(table, column, cells)
    unknown_words = _unknown_words(table, cells, options)
    if not (is_of_sets or options.union_labels):
        unknown_words |= _missing_results(cells, verbatim, options)
    is_unknown = np.array([bool(unknown_words & set(cell)) for cell in cells], bool)[codes]
    cells = _with_one_yes_and_one_no(_without(cells, unknown_words), verbatim)
    found = _names_in(cells)
    heading = table.heading(column)
    if not is_literal:
        names.refuse_other_separators(found - verbatim, table.name, options)
    if not (options.verbatim_labels or options.classes or _listed(cells)):
        _refuse_measurements(table, heading, found, int(owners.max()) + 1, options)
        _refuse_stray_words(table, heading, found)
    negatives = _negatives(table, cells, options)
    if options.blank is not None:
        if options.blank == "unknown":
            is_unknown |= is_blank
    elif negatives and not options.has_events:
        is_unknown |= is_blank
    elif not options.has_events:
        is_unknown |= blanks.unknown_rows(
            table, column, is_blank, owners, found, is_of_sets, options
        )
    if is_of_sets or options.union_labels:
        negatives |= set(filter(words.says_nothing, found - verbatim))
    labels = _as_labels(table, _without(cells, negatives), codes, verbatim)
    if not labels.classes and is_unknown.any():
        return None
    return labels._replace(unknown=(labels.unknown | is_unknown[:, None]) & ~labels.matrix)
