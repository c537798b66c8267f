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
from mimljax.io.tables.table import BAG_NAMES

LABEL_NAMES = ("labels", "baglabels", "baglabel", "labelset", "label", "class", "classes")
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
_REMARK = re.compile(r"(note|comment|remark|description|annotation)s?|view|(begin|end)(file|path)")
_ROW_NUMBER = re.compile(r"X(\.[0-9])?|Selection")
_ROWS_TO_JUDGE_BY, _ROWS_FOR_REMARKS = 3, 1000
_POSITION = re.compile(
    r"(window|segment)?(start|begin|end|stop|offset|timestamp)(time)?(\(?(s|sec|ms)\)?)?"
)


class Header:
    def __init__(self, source: str, names: list[str], is_ragged: bool = False) -> None:
        self.source, self.names, self.is_ragged = source, names, is_ragged
        if len(self.names) > MAX_FEATURES:
            raise DataError(
                f"{self.source}: it has over {MAX_FEATURES:,} columns. Check its line endings."
            )
        if repeated := [name for name, times in Counter(self.names).items() if times > 1 and name]:
            raise DataError(
                f"{self.source}: several columns are named {some_of(repeated)}. Rename them; if "
                "each column is an instance, transpose the table."
            )
        self._exact = {name: column for column, name in enumerate(self.names)}
        self._by_key: dict[str, list[int]] = {}
        for column, name in enumerate(self.names):
            self._by_key.setdefault(name_key(name), []).append(column)

    def _one(self, columns: list[int]) -> list[int]:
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
        return self._one(self._by_key.get(name_key(pattern), [])) or [
            column
            for column, name in enumerate(self.names)
            if fnmatch.fnmatchcase(name.casefold(), pattern.casefold())
        ]

    def select(self, patterns: Iterable[str], purpose: str) -> list[int]:
        matches = {pattern: self.matching(pattern) for pattern in patterns}
        if missing := [pattern for pattern, found in matches.items() if not found]:
            raise DataError(
                f"{self.source}: it lacks the columns {some_of(missing)}, which are needed as "
                f"{purpose}. Its columns are {some_of(self.names)}; rename them, or ask for those."
            )
        return list(dict.fromkeys(column for found in matches.values() for column in found))

    def conventional(self, keys: Sequence[str], taken: Collection[int] = ()) -> list[int]:
        for key in keys:
            if found := [column for column in self._by_key.get(key, []) if column not in taken]:
                return self._one(found)
        return []

    def bag_column(self, options: Options) -> int:
        named = self.select(filter(None, [options.bag_column]), "the bag")
        if len(found := named or self.conventional(BAG_NAMES)) != 1:
            raise DataError(
                f"{self.source}: no column is named 'bag'; there are {some_of(self.names)}. "
                f"Name the column that says which bag a row belongs to with {option('bag_column')}."
            )
        return found[0]

    def label_columns(self, options: Options, taken: Collection[int]) -> list[int]:
        return self.select(options.labels, "labels") or self.conventional(LABEL_NAMES, taken)

    def kept_columns(self, options: Options) -> list[int]:
        """Those that this file lacks may be in the file of labels, whose reader looks for them."""
        is_joined = options.labels_file is not None and options.labels_file.suffix.lower() != ".xml"
        patterns = (pattern for pattern in options.keep if not is_joined or self.matching(pattern))
        return self.select(patterns, "carried columns")

    def is_saved_index(self, column: int) -> bool:
        name = self.names[column]
        # R's readr calls a first column with no name "...1".
        return name == "...1" or bool(_SAVED_INDEX.fullmatch(name_key(name)))

    def _default_features(self, columns: list[int]) -> dict[int, str]:
        if nameless := [c + 1 for c in columns if not self.names[c] and any(self.names[:c])]:
            places = some_of(nameless)
            notice(
                f"{self.source}: the columns at {places} have no name, so they are not features."
            )
        if indices := [self.names[c] for c in columns if self.is_saved_index(c) and self.names[c]]:
            notice(
                f"{self.source}: leaving out {some_of(indices)}, as a saved index is named so. "
                f"To use them, set {option('features')} or {option('keep')}."
            )
        names = {c: self.names[c] for c in columns if not self.is_saved_index(c)}
        ids = [name for name in names.values() if looks_like_id(name) or names_a_group(name)]
        if ids:
            notice(
                f"{self.source}: {some_of(ids)} look like ids or labels, so they are not "
                f"features. To use them, set {option('labels')} or {option('features')}."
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
        """Each feature's column and name. One that was asked for keeps the asker's spelling."""
        taken, asked = special.union(kept), set(options.features)
        if clash := [self.names[c] for c in special.difference(kept) if self.names[c] in asked]:
            raise DataError(
                f"{self.source}: {some_of(clash)} cannot be features as well as the bag, labels or "
                "truth."
            )
        spelling = {name_key(name): name for name in options.features}
        found = {
            c: name if (name := self.names[c]) in asked else spelling.get(name_key(name), name)
            for c in self.select(options.features, "features")
            if c not in taken
        }
        if not asked:
            found = self._default_features([c for c in range(len(self.names)) if c not in taken])
        if not found:
            raise DataError(f"{self.source}: it has no feature columns. Add a column of numbers.")
        return found


class Roles(NamedTuple):
    bag: int
    labels: list[int]
    truth: list[int]
    known: list[int]
    """It is carried too, so that the predictions show which instances were known."""
    features: dict[int, str]
    carried: list[int]


def looks_like_id(name: str) -> bool:
    return name_key(name) in _NOT_A_FEATURE or bool(_ID_OR_LABEL.fullmatch(name))


def _numbers_rows(header: Header, column: int, cells: pd.Series) -> bool:
    """R calls a saved index X once it has been read and written again. Raven has Selection."""
    name, numbers = header.names[column], as_numbers(cells.tolist(), ".")
    if isinstance(numbers, int) or (numbers != numbers.round()).any():
        return False
    if _ROW_NUMBER.fullmatch(name) and not header.conventional(["y"]):
        return name == "Selection" or len(set(numbers)) == len(numbers)
    counts = numbers[0] in (0, 1) and (np.diff(numbers) == 1).all()
    return column == 0 and len(numbers) >= _ROWS_TO_JUDGE_BY and bool(counts)


def _is_remark(name: str, cells: pd.Series, is_ragged: bool) -> bool:
    """A column with no numbers, that is named for remarks or that some rows leave off."""
    is_optional = _REMARK.fullmatch(name_key(name)) or (is_ragged and cells.isna().any())
    numbers = (text for text in map(as_text, cells) if is_number(text) and re.search("[0-9]", text))
    return bool(is_optional) and not any(numbers)


def _bookkeeping(
    header: Header, first: pd.DataFrame, features: dict[int, str], bag: int
) -> list[int]:
    """The would-be features that the first rows show to be something else."""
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
        c for c in texts if c in features and _is_remark(features[c], texts[c], header.is_ragged)
    ]
    if remarks:
        names = some_of(features[column] for column in remarks)
        notice(f"{header.source}: {names} hold remarks, so they are carried along. {cure}")
    if not header.names[0] and any(text and not text.isdigit() for text in map(as_text, first[0])):
        notice(f"{header.source}: leaving out the first column, which has no name. Give it one.")
    return counters + remarks


def named_roles(header: Header, options: Options) -> Roles:
    """All but the features, and the columns that are carried only for not being features."""
    bag, kept = header.bag_column(options), header.kept_columns(options)
    truth = header.select(filter(None, [options.truth_column]), "the truth")[:1]
    truth = truth or header.conventional(_TRUTH_NAMES)
    labels = [] if options.labels_file else header.label_columns(options, {bag, *truth, *kept})
    known = header.conventional(_KNOWN_NAMES, {bag, *truth, *labels})
    known = [column for column in known if header.names[column] not in options.features]
    return Roles(bag, labels, truth, known, {}, kept + known)


def assign_roles(header: Header, first: pd.DataFrame, options: Options) -> Roles:
    """By the columns' names, and by the `first` rows where the names leave a doubt."""
    roles = named_roles(header, options)
    special = {roles.bag, *roles.truth, *roles.labels}
    features = header.features(options, special, roles.carried)
    if not options.features and (others := _bookkeeping(header, first, features, roles.bag)):
        features = header.features(options.but(features=tuple(features.values())), special, others)
    rest = set(range(len(header.names))) - special - features.keys()
    carried = {*roles.carried, *(column for column in rest if not header.is_saved_index(column))}
    return roles._replace(features=features, carried=sorted(carried))
