"""Which column of a table is the bag, the labels, the truth or a feature."""

import fnmatch
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from mimljax.bags.checks import some_of
from mimljax.bags.groups import names_a_group
from mimljax.bags.words import name_key
from mimljax.io.cells import as_numbers, as_text, is_number
from mimljax.io.common import MAX_FEATURES, DataError, Options, notice, option
from mimljax.io.tables.table import BAG_NAMES, LABEL_NAMES

_TRUTH_NAMES = ("instancelabel", "instancelabels")
_KNOWN_NAMES = ("knownlabel", "knownlabels")
_SAVED_INDEX = re.compile(r"(|unnamed:?[0-9]*|index|level0|indexlevel0|#|row|rownumber|rowid)")
_NOT_A_FEATURE = {
    *BAG_NAMES, *LABEL_NAMES, *_TRUTH_NAMES,
    *("id", "idx", "no", "instance", "instanceid", "segment", "segmentid", "fold", "split"),
    *("target", "truth", "groundtruth", "truelabel", "trueclass", "instanceclass"),
    *("species", "truespecies", "instancespecies"),
}  # fmt: skip
_ID_OR_LABEL = re.compile(r".*([\s_.\-](?i:id|label)|[a-z](ID|Id))|(?i:labels?)[\s_.:\-0-9].*")
REMARK = re.compile(r"(note|comment|remark|description|annotation)s?|view|(begin|end)(file|path)")
_ROW_NUMBER = re.compile(r"X(\.[0-9])?|Selection")
_ROWS_TO_JUDGE_BY = 3
_ROWS_FOR_REMARKS = 1000
_POSITION = re.compile(
    r"(window|segment)?(start|begin|end|stop|offset|timestamp)(time)?(\(?(s|sec|ms)\)?)?"
)


class Header:
    """Finds columns by name. Its methods return their positions."""

    def __init__(self, source: str, names: list[str], is_ragged: bool = False) -> None:
        self.source = source
        self.names = names
        self.is_ragged = is_ragged
        if len(self.names) > MAX_FEATURES:
            raise DataError(
                f"{self.source}: it has over {MAX_FEATURES:,} columns. Check its line endings."
            )
        repeated = [name for name, times in Counter(self.names).items() if times > 1 and name]
        if repeated:
            raise DataError(
                f"{self.source}: several columns are named {some_of(repeated)}. Rename them; if "
                "each column is an instance, transpose the table."
            )
        self._exact = {name: column for column, name in enumerate(self.names)}
        self._by_key: dict[str, list[int]] = {}
        for column, name in enumerate(self.names):
            self._by_key.setdefault(name_key(name), []).append(column)

    def _at_most_one(self, columns: list[int]) -> list[int]:
        if len(columns) > 1:
            names = some_of(self.names[column] for column in columns)
            raise DataError(
                f"{self.source}: the columns {names} differ only in spelling. Rename one."
            )
        return columns

    def matching(self, pattern: str) -> list[int]:
        """The column with this name, or else those that match it as a shell-style pattern."""
        if pattern in self._exact:
            return [self._exact[pattern]]
        respelled = self._by_key.get(name_key(pattern))
        if respelled:
            return self._at_most_one(respelled)
        return [
            column
            for column, name in enumerate(self.names)
            if fnmatch.fnmatchcase(name.casefold(), pattern.casefold())
        ]

    def matching_any(self, patterns: Iterable[str]) -> list[int]:
        return [column for pattern in patterns for column in self.matching(pattern)]

    def like(self, pattern: str | re.Pattern[str]) -> list[int]:
        """The columns whose `name_key` is matched by a regular expression."""
        keys = enumerate(map(name_key, self.names))
        return [column for column, key in keys if re.fullmatch(pattern, key)]

    def select(self, patterns: Iterable[str], purpose: str) -> list[int]:
        """The columns that match the patterns. Each must match, or the error names `purpose`."""
        matches = {pattern: self.matching(pattern) for pattern in patterns}
        missing = [pattern for pattern, found in matches.items() if not found]
        if missing:
            raise DataError(
                f"{self.source}: it lacks the columns {some_of(missing)}, which are needed as "
                f"{purpose}. Its columns are {some_of(self.names)}; rename them, or ask for those."
            )
        return list(dict.fromkeys(column for found in matches.values() for column in found))

    def select_one(self, pattern: str | None, purpose: str) -> list[int]:
        """The first column that matches an option, in a list that is empty if it is not set."""
        return self.select([pattern], purpose)[:1] if pattern else []

    def conventional(self, keys: Sequence[str], taken: Collection[int] = ()) -> list[int]:
        """The free column that has the earliest of these usual names, in a list of at most one."""
        for key in keys:
            found = [column for column in self._by_key.get(key, []) if column not in taken]
            if found:
                return self._at_most_one(found)
        return []

    def bag_column(self, options: Options) -> int:
        if options.bag_column:
            found = self.select([options.bag_column], "the bag")
        else:
            found = self.conventional(BAG_NAMES)
        if len(found) != 1:
            raise DataError(
                f"{self.source}: no column is named 'bag'; there are {some_of(self.names)}. "
                f"Name the column that says which bag a row belongs to with {option('bag_column')}."
            )
        return found[0]

    def label_columns(self, options: Options, taken: Collection[int]) -> list[int]:
        return self.select(options.labels, "labels") or self.conventional(LABEL_NAMES, taken)

    def kept_columns(self, options: Options) -> list[int]:
        """The columns in `keep`. Any that are not here are left to the table of labels, if any."""
        is_joined = any(path.suffix.lower() != ".xml" for path in options.labels_files)
        patterns = (pattern for pattern in options.keep if not is_joined or self.matching(pattern))
        return self.select(patterns, "carried columns")

    def is_saved_index(self, column: int) -> bool:
        name = self.names[column]
        # R's readr calls a first column with no name "...1".
        return name == "...1" or bool(_SAVED_INDEX.fullmatch(name_key(name)))

    def _default_features(self, columns: list[int]) -> dict[int, str]:
        """The columns, without those whose names say that they are not measurements."""
        nameless = [
            column for column in columns if not self.names[column] and any(self.names[:column])
        ]
        if nameless:
            places = some_of(column + 1 for column in nameless)
            notice(
                f"{self.source}: the columns at {places} have no name, so they are not features."
            )
        indices = [
            self.names[column]
            for column in columns
            if self.is_saved_index(column) and self.names[column]
        ]
        if indices:
            notice(
                f"{self.source}: leaving out {some_of(indices)}, as a saved index is named so. "
                f"To use them, set {option('features')} or {option('keep')}."
            )
        names = {
            column: self.names[column] for column in columns if not self.is_saved_index(column)
        }
        ids = [name for name in names.values() if looks_like_id(name) or names_a_group(name)]
        if ids:
            notice(
                f"{self.source}: {some_of(ids)} look like ids, groups or labels, so they are "
                f"not features. To use them, set {option('labels')} or {option('features')}."
            )
        times = [name for name in names.values() if _POSITION.fullmatch(name_key(name))]
        if times:
            notice(
                f"{self.source}: {some_of(times)} say where an instance is, so they are carried "
                f"along and are not features. To overrule that, set {option('features')}."
            )
        left_out = {*ids, *times}
        return {column: name for column, name in names.items() if name not in left_out}

    def features(self, options: Options, special: set[int], kept: list[int]) -> dict[int, str]:
        """Each feature's column and name. `special` are the bag, the labels and the truth.

        A feature that was asked for by name keeps that spelling, so that a model recognises it.
        """
        taken = special.union(kept)
        asked = set(options.features)
        clash = [
            self.names[column] for column in special.difference(kept) if self.names[column] in asked
        ]
        if clash:
            raise DataError(
                f"{self.source}: {some_of(clash)} cannot be features as well as the bag, labels or "
                "truth."
            )
        if asked:
            spelling = {name_key(name): name for name in options.features}
            found = {}
            for column in self.select(options.features, "features"):
                name = self.names[column]
                if column not in taken:
                    found[column] = name if name in asked else spelling.get(name_key(name), name)
        else:
            free = [column for column in range(len(self.names)) if column not in taken]
            found = self._default_features(free)
        if not found:
            raise DataError(f"{self.source}: it has no feature columns. Add a column of numbers.")
        return found


class Roles(NamedTuple):
    bag: int
    labels: list[int]
    truth: list[int]
    known: list[int]
    """The column of instance labels to train on. It is carried too, so predictions show it."""
    features: dict[int, str]
    carried: list[int]


def looks_like_id(name: str) -> bool:
    return name_key(name) in _NOT_A_FEATURE or bool(_ID_OR_LABEL.fullmatch(name))


def _numbers_rows(header: Header, column: int, cells: pd.Series) -> bool:
    """Whether a column only numbers the rows.

    R calls a saved index X once it has been read and written again, and Raven calls its own
    Selection. Beside a column Y, though, X is a coordinate.
    """
    name = header.names[column]
    numbers = as_numbers(cells.tolist(), ".")
    if isinstance(numbers, int) or (numbers != numbers.round()).any():
        return False
    if _ROW_NUMBER.fullmatch(name) and not header.conventional(["y"]):
        return name == "Selection" or len(set(numbers)) == len(numbers)
    counts_up = numbers[0] in (0, 1) and (np.diff(numbers) == 1).all()
    return column == 0 and len(numbers) >= _ROWS_TO_JUDGE_BY and bool(counts_up)


def _is_remark(name: str, cells: pd.Series, is_ragged: bool) -> bool:
    """Whether a column has no numbers, and is named for remarks or is left off by some rows."""
    is_optional = REMARK.fullmatch(name_key(name)) or (is_ragged and cells.isna().any())
    numbers = (text for text in map(as_text, cells) if is_number(text) and re.search("[0-9]", text))
    return bool(is_optional) and not any(numbers)


def _bookkeeping(
    header: Header, first: pd.DataFrame, features: dict[int, str], bag: int
) -> list[int]:
    """The would-be features that the first rows show to be row numbers or remarks."""
    cure = f"To overrule that, set {option('features')}."
    early = [column for column in features if column < max(bag, 1) and len(features) > 1]
    counters = [column for column in early if _numbers_rows(header, column, first[column])]
    for column in counters:
        notice(
            f"{header.source}: column {column + 1}, {features[column]!r}, counts the rows, so it "
            f"is carried along and is not a feature. {cure}"
        )
    texts = first.select_dtypes(exclude=["number", "bool"])[:_ROWS_FOR_REMARKS]
    remarks = [
        column
        for column in texts
        if column in features and _is_remark(features[column], texts[column], header.is_ragged)
    ]
    if remarks:
        names = some_of(features[column] for column in remarks)
        notice(f"{header.source}: {names} hold remarks, so they are carried along. {cure}")
    if not header.names[0] and any(text and not text.isdigit() for text in map(as_text, first[0])):
        notice(f"{header.source}: leaving out the first column, which has no name. Give it one.")
    return counters + remarks


def named_roles(header: Header, options: Options) -> Roles:
    """The roles that names and options settle. `assign_roles` divides up the other columns."""
    bag = header.bag_column(options)
    kept = header.kept_columns(options)
    truth = header.select_one(options.truth_column, "the truth") or header.conventional(
        _TRUTH_NAMES
    )
    labels = [] if options.labels_files else header.label_columns(options, {bag, *truth, *kept})
    known = header.conventional(_KNOWN_NAMES, {bag, *truth, *labels})
    known = [column for column in known if header.names[column] not in options.features]
    return Roles(bag, labels, truth, known, features={}, carried=kept + known)


def assign_roles(header: Header, first: pd.DataFrame, options: Options) -> Roles:
    """Each column's role, from its name, and from the `first` rows if the name leaves a doubt."""
    roles = named_roles(header, options)
    special = {roles.bag, *roles.truth, *roles.labels}
    features = header.features(options, special, roles.carried)
    if not options.features:
        not_features = _bookkeeping(header, first, features, roles.bag)
        if not_features:
            candidates = options.but(features=tuple(features.values()))
            features = header.features(candidates, special, not_features)
    rest = set(range(len(header.names))) - special - features.keys()
    carried = {*roles.carried, *(column for column in rest if not header.is_saved_index(column))}
    return roles._replace(features=features, carried=sorted(carried))
