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
    """north/a.wav is not south/a.wav, but audio/a.wav may have given features/a.npy."""
    short, long = sorted(map(_parts, (first, second)), key=len)
    kinds = {found[0].lower() for name in (first, second) if (found := _SUFFIXES.search(name))}
    return long[-len(short) :] == short or len(kinds) == 2


def ambiguous_ids(bags: Sequence[str], listed: Sequence[str]) -> list[str]:
    """Among ids that found no match: those that had several to choose from."""
    by_file = {_parts(name)[-1]: name for name in listed}
    pairs = ((name, by_file.get(_parts(name)[-1])) for name in bags)
    return [name for name, other in pairs if other is not None and _may_be_one(name, other)]


def match_ids(bags: Sequence[str], listed: Sequence[str]) -> np.ndarray:
    """Each bag's position in `listed`, or -1. A loose match must be the only one on both sides."""
    position = {name: index for index, name in enumerate(listed)}
    found = np.array([position.get(name, -1) for name in bags], int)
    if found.min(initial=0) >= 0:
        return found
    used, sides = set(found.tolist()), [list(map(_parts, side)) for side in (bags, listed)]
    for depth in range(min(max(map(len, sides[0] + sides[1])), _MAX_FOLDERS), 0, -1):
        ours, theirs = ([parts[-depth:] for parts in side] for side in sides)
        counts = Counter(ours), Counter(theirs)
        lookup = {key: index for index, key in enumerate(theirs) if index not in used}
        for bag in np.flatnonzero(found < 0).tolist():
            is_unique = (key := ours[bag]) in lookup and counts[0][key] == counts[1][key] == 1
            if is_unique and _may_be_one(bags[bag], listed[lookup[key]]):
                found[bag] = lookup[key]
                used.add(lookup[key])
    return found
