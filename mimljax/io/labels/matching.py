"""Which id in a table of labels means which bag, where two tools spell them differently."""

import functools
import re
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from mimljax.bags.checks import some_of
from mimljax.io.common import DataError, notice, option

_SUFFIXES = re.compile(
    r"(\.(npy|npz|h5|hdf5|pth?|pkl|mat|csv|tsv|txt|json|parquet|gz|wav|wave|w4v|flac|mp3|m4a|ogg|opus"
    r"|aac|aiff?|mp4|avi|mov|svs|ndpi|mrxs|scn|czi|vsi|bif|isyntax|dcm|nii|ome|q?p?tiff?|png|jpe?g"
    r"|bmp|sdf|mol2?|pdb))+$",
    re.IGNORECASE,
)
_MAX_FOLDERS = 8
# A name's start ends at one of these, so s1 is no start of s10. A decimal point is none.
_BREAK = re.compile(r"[_\- ]|\.(?![0-9]+($|[_ ]))")


def without_suffixes(name: str) -> str:
    """Only the suffixes of known kinds of file go, since an id may have dots of its own."""
    return _SUFFIXES.sub("", name)


def _parts(name: str) -> tuple[str, ...]:
    """A path's folders and file, without a suffix or the `.0` of a number saved as a float."""
    stem = re.sub(r"^(0|-?[1-9][0-9]*)\.0+$", r"\1", without_suffixes(name))
    return tuple(part for part in re.split(r"[/\\]", stem) if part not in ("", ".")) or (name,)


def _may_be_one(first: str, second: str) -> bool:
    """Whether two ids with the same file name may mean one bag.

    Their folders must agree, as north/a.wav is not south/a.wav, unless they are files of different
    kinds: audio/a.wav may have given features/a.npy.
    """
    short, long = sorted([_parts(first), _parts(second)], key=len)
    suffixes = [_SUFFIXES.search(first), _SUFFIXES.search(second)]
    kinds = {suffix[0].lower() for suffix in suffixes if suffix}
    return long[-len(short) :] == short or len(kinds) == 2


def _ambiguous_ids(bags: Sequence[str], listed: Sequence[str]) -> list[str]:
    """The unmatched `bags` that resemble a `listed` id, and so failed only by not being unique."""
    by_file = {_parts(name)[-1]: name for name in listed}
    pairs = ((name, by_file.get(_parts(name)[-1])) for name in bags)
    return [name for name, other in pairs if other is not None and _may_be_one(name, other)]


def match_ids(bags: Sequence[str], listed: Sequence[str]) -> np.ndarray:
    """Each bag's position in `listed`, or -1. A loose match must be the only one on both sides."""
    position = {name: index for index, name in enumerate(listed)}
    found = np.array([position.get(name, -1) for name in bags], int)
    if found.min(initial=0) >= 0:
        return found
    used = set(found.tolist())
    bag_parts = [_parts(name) for name in bags]
    listed_parts = [_parts(name) for name in listed]
    deepest = min(max(map(len, bag_parts + listed_parts)), _MAX_FOLDERS)
    # Paths are compared by their ends, with one folder fewer each time, so the closest match wins.
    for depth in range(deepest, 0, -1):
        bag_keys = [parts[-depth:] for parts in bag_parts]
        listed_keys = [parts[-depth:] for parts in listed_parts]
        bag_counts = Counter(bag_keys)
        listed_counts = Counter(listed_keys)
        available = {key: index for index, key in enumerate(listed_keys) if index not in used}
        for bag in np.flatnonzero(found < 0).tolist():
            key = bag_keys[bag]
            is_unique = key in available and bag_counts[key] == listed_counts[key] == 1
            if is_unique and _may_be_one(bags[bag], listed[available[key]]):
                found[bag] = available[key]
                used.add(available[key])
    return found


def _starts(name: str) -> list[str]:
    stem = _parts(name)[-1]
    return [stem[: mark.start()] for mark in _BREAK.finditer(stem, 1)]


def id_test(bags: Sequence[str]) -> Callable[[str], bool]:
    """A quick test of whether a text may be a bag's id, by which the column of ids is found."""

    @functools.cache
    def names() -> set[str]:
        starts = Counter(start for name in bags for start in _starts(name))
        stems = {_parts(name)[-1] for name in bags}
        return stems | {start for start, count in starts.items() if count == 1}

    return lambda text: bool(text) and _parts(text)[-1] in names()


def _begun_by(shorter: Sequence[str], longer: Sequence[str]) -> list[tuple[int, int]]:
    """The positions of each pair in which one name is the start of the other."""
    by_stem: dict[str, list[int]] = {}
    for number, name in enumerate(shorter):
        by_stem.setdefault(_parts(name)[-1], []).append(number)
    pairs = []
    for number, name in enumerate(longer):
        for start in _starts(name):
            cut = "/".join([*_parts(name)[:-1], start])
            others = by_stem.get(start, [])
            pairs += [(other, number) for other in others if _may_be_one(shorter[other], cut)]
    return pairs


def _start_pairs(bags: Sequence[str], listed: Sequence[str], found: np.ndarray) -> np.ndarray:
    """`[pairs, 2]`: each bag and id that are left over, and of which one starts the other.

    Where most ids match in full, `rec1` and `rec1_b` are taken for two recordings. What follows a
    dot, as a slide's UUID does, is only a suffix.
    """
    if found.min(initial=0) >= 0:
        return np.zeros((0, 2), int)
    used = set(found.tolist())
    pairs = _begun_by(bags, listed) + [pair[::-1] for pair in _begun_by(listed, bags)]
    pairs = [(bag, row) for bag, row in pairs if found[bag] < 0 and row not in used]

    def adds_suffix(bag: int, row: int) -> bool:
        short, long = sorted([_parts(bags[bag])[-1], _parts(listed[row])[-1]], key=len)
        return long[len(short)] == "."

    if len(pairs) <= np.count_nonzero(found >= 0):
        pairs = [pair for pair in pairs if adds_suffix(*pair)]
    return np.array(pairs, int).reshape(-1, 2)


def _is_alone(numbers: np.ndarray) -> np.ndarray:
    return np.bincount(numbers)[numbers] == 1


def _with_starts(
    bags: Sequence[str], listed: Sequence[str], may_share: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each bag's position or -1, the `_start_pairs`, and which of those left no doubt."""
    found = match_ids(bags, listed)
    pairs = _start_pairs(bags, listed, found)
    owners, rows = pairs.T
    is_clear = _is_alone(owners) & (_is_alone(rows) | may_share)
    found[owners[is_clear]] = rows[is_clear]
    return found, pairs, is_clear


def match_starts(bags: Sequence[str], listed: Sequence[str], may_share: bool = False) -> np.ndarray:
    """`match_ids`, where an id may also start just one name; with `may_share`, several."""
    found, _, _ = _with_starts(bags, listed, may_share)
    return found


def paired(
    bags: Sequence[str], listed: Sequence[str], source: str, table: str, *, may_share: bool = False
) -> np.ndarray:
    """`match_starts` that refuses a doubt, and says what it made of the starts.

    With `may_share`, one id may be the start of several bags' names.
    """
    found, pairs, is_clear = _with_starts(bags, listed, may_share)
    owners, rows = pairs.T
    unmatched = [bags[bag] for bag in np.flatnonzero(found < 0).tolist()]
    unused = [listed[row] for row in np.setdiff1d(np.arange(len(listed)), found)]
    doubtful = _ambiguous_ids(unmatched, unused)
    theirs = _ambiguous_ids(unused, doubtful)
    cure = "Write the same ids on both sides, with their folders and suffixes."
    if not doubtful and not is_clear.all():
        doubtful = [bags[bag] for bag in np.unique(owners[~is_clear]).tolist()]
        theirs = [listed[row] for row in np.unique(rows[~is_clear]).tolist()]
        cure = (
            "Write the ids in full. If an id is a patient with several slides, add a table of "
            f"slides and their patients, or make them one bag with {option('join_by')}."
        )
    if doubtful:
        raise DataError(
            f"{table}: the bags {some_of(doubtful)} of {source} and its own {some_of(theirs)} "
            f"could be paired in several ways. {cure}"
        )
    if len(owners):
        notice(
            f"{table}: {len(owners):,} of the bags are matched by the start of a name, as "
            f"{bags[owners[0]]!r} is to {listed[rows[0]]!r}."
        )
    return found


def note_unused(found: np.ndarray, listed: Sequence[str], source: str, table: str) -> None:
    unused = some_of(listed[row] for row in np.setdiff1d(np.arange(len(listed)), found))
    if unused:
        notice(f"{table}: its bags {unused} are not in {source}, so their rows are not used.")
