"""Which id in a table of labels means which bag, where two tools spell them differently."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

_SUFFIXES = re.compile(
    r"(\.(npy|npz|h5|hdf5|pt|pkl|mat|csv|tsv|txt|json|parquet|gz|wav|wave|w4v|flac|mp3|m4a|ogg|opus"
    r"|aac|aiff?|mp4|avi|mov|svs|ndpi|mrxs|scn|czi|vsi|bif|isyntax|dcm|nii|ome|q?p?tiff?|png|jpe?g"
    r"|bmp|sdf|mol2?|pdb))+$",
    re.IGNORECASE,
)
_MAX_FOLDERS = 8


def _parts(name: str) -> tuple[str, ...]:
    """A path's folders and file, without a suffix or the `.0` of a number saved as a float."""
    stem = re.sub(r"^(0|-?[1-9][0-9]*)\.0+$", r"\1", _SUFFIXES.sub("", name))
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


def ambiguous_ids(bags: Sequence[str], listed: Sequence[str]) -> list[str]:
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
