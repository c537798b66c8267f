"""Which column of a table is the bag, the labels, the truth or a feature."""

import fnmatch
import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from mimljax.bags.checks import some_of
from mimljax.io.cells import name_key
from mimljax.io.common import MAX_FEATURES, DataError, Options, notice, option
from mimljax.io.sheets import BAG_NAMES, Sheet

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
_POSITION = re.compile(r"(start|begin|end|stop)(time)?(\(?(s|sec|ms)\)?)?")


class Roles(NamedTuple):
    bag: int
    labels: list[int]
    truth: int | None
    known: int | None
    """It is carried too, so that the predictions show which instances were known."""
    features: dict[int, str]
    """Each feature column's name."""
    carried: list[int]


class Header:
    def __init__(self, sheet: Sheet) -> None:
        self.source, self.names = sheet.name, sheet.header
        if len(self.names) > MAX_FEATURES:
            raise DataError(
                f"{self.source}: it has over {MAX_FEATURES:,} columns. Check its line endings."
            )
        if repeated := [name for name, times in Counter(self.names).items() if times > 1 and name]:
            raise DataError(
                f"{self.source}: several columns are named {some_of(repeated)}. Rename them."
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

    def select(self, patterns: Sequence[str], purpose: str) -> list[int]:
        matches = {pattern: self.matching(pattern) for pattern in patterns}
        if missing := [pattern for pattern, found in matches.items() if not found]:
            raise DataError(
                f"{self.source}: it lacks the columns {some_of(missing)}, which are needed as "
                f"{purpose}. Its columns are {some_of(self.names)}; rename them, or ask for those."
            )
        return list(dict.fromkeys(column for found in matches.values() for column in found))

    def conventional(self, keys: Sequence[str], taken: Collection[int | None] = ()) -> list[int]:
        for key in keys:
            if found := [column for column in self._by_key.get(key, []) if column not in taken]:
                return self._one(found)
        return []

    def bag_column(self, options: Options) -> int:
        found = (
            self.select([options.bag_column], "the bag")
            if options.bag_column
            else self.conventional(BAG_NAMES)
        )
        if len(found) != 1:
            raise DataError(
                f"{self.source}: no column is named 'bag'; there are {some_of(self.names)}. "
                f"Name the column that says which bag a row belongs to with {option('bag_column')}."
            )
        return found[0]

    def label_columns(self, options: Options, taken: Collection[int | None]) -> list[int]:
        return self.select(options.labels, "labels") or self.conventional(LABEL_NAMES, taken)

    def is_saved_index(self, column: int) -> bool:
        name = self.names[column]
        # R's readr calls a first column with no name "...1".
        return name == "...1" or bool(_SAVED_INDEX.fullmatch(name_key(name)))

    def some_features(self, features: dict[int, str]) -> dict[int, str]:
        if not features:
            raise DataError(
                f"{self.source}: it has no feature columns. "
                "Add a column of numbers for each feature."
            )
        return features


def looks_like_id(name: str) -> bool:
    return name_key(name) in _NOT_A_FEATURE or bool(_ID_OR_LABEL.fullmatch(name))


def without_ids(source: str, columns: dict[int, str]) -> dict[int, str]:
    """The columns that can be features when nobody has said which are."""
    if doubtful := [name for name in columns.values() if looks_like_id(name)]:
        notice(
            f"{source}: {some_of(doubtful)} look like ids or labels, so they are not features. "
            f"To use them, set {option('labels')} or {option('features')}."
        )
    if times := [name for name in columns.values() if _POSITION.fullmatch(name_key(name))]:
        notice(
            f"{source}: reading {some_of(times)} as features. "
            f"If they only say where an instance is, carry them along with {option('keep')}."
        )
    return {column: name for column, name in columns.items() if not looks_like_id(name)}


def carried_columns(header: Header, options: Options) -> list[int]:
    """Those that this file lacks may be in the file of labels, whose reader looks for them."""
    is_joined = options.labels_file is not None and options.labels_file.suffix.lower() != ".xml"
    patterns = [pattern for pattern in options.keep if not is_joined or header.matching(pattern)]
    return header.select(patterns, "carried columns")


def assign_roles(sheet: Sheet, options: Options) -> Roles:
    header = Header(sheet)
    names, bag = header.names, header.bag_column(options)
    truths = (
        header.select([options.truth_column], "the truth")
        if options.truth_column
        else header.conventional(_TRUTH_NAMES)
    )
    truth = truths[0] if truths else None
    kept = carried_columns(header, options)
    labels = [] if options.labels_file else header.label_columns(options, {bag, truth, *kept})
    special = {bag, truth, *labels}
    knowns = header.conventional(_KNOWN_NAMES, special)
    knowns = [column for column in knowns if names[column] not in options.features]
    kept += knowns
    others = [column for column in range(len(names)) if column not in special]

    if options.features:
        features = [
            column for column in header.select(options.features, "features") if column not in kept
        ]
        if clash := [
            names[column]
            for column in features
            if column in special and names[column] in options.features
        ]:
            raise DataError(
                f"{sheet.name}: {some_of(clash)} cannot be features as well as the bag, labels or "
                "truth."
            )
        spelling = {name_key(name): name for name in options.features}
        named = {
            column: names[column]
            if names[column] in options.features
            else spelling.get(name_key(names[column]), names[column])
            for column in features
            if column not in special
        }
    else:
        named = {
            column: names[column]
            for column in others
            if column not in kept and not header.is_saved_index(column)
        }
        named = without_ids(sheet.name, named)
    named = header.some_features(named)
    if nameless := [
        column + 1
        for column in others
        if not names[column] and any(names[:column]) and not options.features
    ]:
        notice(
            f"{sheet.name}: the columns at {some_of(nameless)} have no name, so they are not "
            "features."
        )
    carried = [
        c
        for c in range(len(names))
        if c in kept or not (c in special or c in named or header.is_saved_index(c))
    ]
    return Roles(bag, labels, truth, knowns[0] if knowns else None, named, carried)
