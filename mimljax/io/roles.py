"""Which column of a table is the bag, the labels, the truth or a feature."""

import fnmatch
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from mimljax.bags.checks import some_of
from mimljax.io.cells import name_key
from mimljax.io.common import MAX_FEATURES, DataError, Options, notice, option
from mimljax.io.table import BAG_NAMES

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


class Header:
    def __init__(self, source: str, names: list[str]) -> None:
        self.source, self.names = source, names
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
        names = {c: self.names[c] for c in columns if not self.is_saved_index(c)}
        if doubtful := [name for name in names.values() if looks_like_id(name)]:
            notice(
                f"{self.source}: {some_of(doubtful)} look like ids or labels, so they are not "
                f"features. To use them, set {option('labels')} or {option('features')}."
            )
        if times := [name for name in names.values() if _POSITION.fullmatch(name_key(name))]:
            notice(
                f"{self.source}: reading {some_of(times)} as features. "
                f"If they only say where an instance is, carry them along with {option('keep')}."
            )
        return {column: name for column, name in names.items() if not looks_like_id(name)}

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


def assign_roles(header: Header, options: Options) -> Roles:
    bag, kept = header.bag_column(options), header.kept_columns(options)
    truth = header.select(filter(None, [options.truth_column]), "the truth")[:1]
    truth = truth or header.conventional(_TRUTH_NAMES)
    labels = [] if options.labels_file else header.label_columns(options, {bag, *truth, *kept})
    special = {bag, *truth, *labels}
    known = header.conventional(_KNOWN_NAMES, special)
    known = [column for column in known if header.names[column] not in options.features]
    features = header.features(options, special, kept + known)
    rest = set(range(len(header.names))) - special - features.keys()
    carried = {*kept, *(column for column in rest if not header.is_saved_index(column))}
    return Roles(bag, labels, truth, known, features, sorted(carried))
