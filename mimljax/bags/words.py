"""The words that people and programs write for yes, no, nothing and "not known".

Labels, features, groups and answers are all read with these lists, and there are no others.
"""

import re
import unicodedata
from collections.abc import Collection

MOST_MARKS = 32
"""A column with more distinct values is no column of yes and no, however they are spelled."""

# What a test or a survey reports. Alone in a column, the two may as well be a pair of classes.
_RESULTS = [("positive", "negative"), ("pos", "neg"), ("present", "absent")]
# A letter is a flag only beside its opposite: n and t may be normal and tumour.
_LETTERS = [("y", "n"), ("t", "f")]
_PAIRS = [("1", "0"), ("+1", "-1"), ("true", "false"), ("yes", "no"), *_RESULTS, *_LETTERS]
_SPELLED_OUT = {"y": "yes", "n": "no", "t": "true", "f": "false"}
_FLAGS = {"x": True} | {word: word == pair[0] for pair in _PAIRS for word in pair}

# How a reviewer or a detector marks a row. In a column of labels these could be classes.
_FINDINGS = [
    ("detected", "notdetected"),
    ("correct", "incorrect"),
    ("valid", "invalid"),
    ("confirmed", "rejected"),
    ("truepositive", "falsepositive"),
    ("tp", "fp"),
]

# Without case, spaces, brackets or punctuation, as `says_missing` compares them.
_MISSING = re.compile(
    r"""
    n/?a | n/d | qns | nan | null | missing | \\n | \?+
    | \#(n/a | nv | ref | value | div/0 | name\? | null | num | spill | calc)
    | unk | un(known | tested | checked | labell?ed | determined | specified | identified
        | certain | sure | clear)
    | not(available | applicable | known | tested | checked | done | performed | assessed
        | evaluated | evaluable | determined | reported | recorded | specified | sure | clear)
    | no(data | result | idea) | i?do(nt | not)know | idk | dunno | can(t | not)tell | maybe
    | indeterminate | inconclusive | equivocal | discrepancy | pending | tbd
    """,
    re.VERBOSE,
)
_PLACEHOLDER = re.compile(r"--+|\.")  # As the GDC and SAS write a missing value.
_NOTHING = re.compile(r"none|nothing|nocall|[a-z]+\(0\)")  # R's empty vector is character(0).
# As an answer these are ambiguous: they may judge the model's guess, the bag's label, or the
# question's doubt about that label.
_VERDICT = re.compile(
    r"(in)?correct|right|wrong|ok(ay)?|(dis)?agreed?|confirmed|good|bad|fine|done|x"
)
# The names of classes that only say that another class is not there.
_ABSENCE = re.compile(
    r"inactive|normal|healthy|benign|control|background|other|unaffected|wt|wild[ _-]?type"
    r"|(non|not[ _-]|no[ _-]).*|.*-"
)

_SPLIT_PARTS = {
    "train": r"train(ing)?(set)?",
    "validation": r"(val(id(ation)?)?|dev(el(opment)?)?|trainval)(set)?",
    "test": r"(test(ing)?|eval(uation)?|h[eo]ldout)(set)?",
}

_WRITTEN_AS_FLOAT = re.compile(r"[+-]?(0|[1-9][0-9]{0,8})(\.0*|(\.[0-9]*)?[eE]\+0[0-9])?")
_LOOKALIKES = str.maketrans(
    "\u2212\u2010\u2013\u2019\u3002\u3001", "---'.,", '\u200b\ufeff\u00ad\u201c\u201d"'
)
_BETWEEN_LETTERS = re.compile(r"(?<=[^\W\d])[-_](?=[^\W\d])")


def name_key(name: str) -> str:
    """What is left of a column's name without case, spacing or punctuation between words."""
    return re.sub(r"[\s_\-.\u200b\ufeff]+", "", name.casefold())


def plain_label(text: str) -> str:
    """A column of numbered classes is often saved as floats: 1.0 and 1.0e+00 are the class 1."""
    number = text.replace("\u2212", "-")
    is_whole = _WRITTEN_AS_FLOAT.fullmatch(number) and float(number).is_integer()
    return str(int(float(number))) if is_whole else text


def tidied(text: str) -> str:
    """The text in ordinary letters, and without a stray mark at its end."""
    plain = unicodedata.normalize("NFKC", text).translate(_LOOKALIKES).strip()
    return plain.rstrip(".,:! ") or plain


def spelling_key(name: str) -> str:
    """Names with one key are one class: `winter-wren.` is `Winter Wren`, but `-1` is not `1`."""
    return "".join(_BETWEEN_LETTERS.sub("", plain_label(tidied(name)).casefold()).split())


def as_flag(text: str) -> bool | None:
    """None if the text is neither a yes nor a no."""
    return _FLAGS.get(re.sub(r"[.,]0*$", "", tidied(text).casefold()))


def as_finding(text: str) -> bool | None:
    """`as_flag`, for the mark on a row of labels. An enum is written `LabelType.POSITIVE`."""
    key = spelling_key(re.sub(r"^[A-Za-z]+\.(?=[A-Z])", "", text))
    return next((key == pair[0] for pair in _FINDINGS if key in pair), as_flag(key))


def are_flags(texts: Collection[str], *, results: bool = False) -> bool:
    """Whether the texts of one column are yes and no, and not the names of classes.

    Words such as positive and negative count only with `results`.
    """
    keys = set(map(spelling_key, texts))
    for letters in _LETTERS:
        if keys >= set(letters) or keys & {_SPELLED_OUT[letter] for letter in letters}:
            keys -= set(letters)
    doubtful = {word for pair in (_LETTERS if results else _LETTERS + _RESULTS) for word in pair}
    return keys == {"y"} or keys <= _FLAGS.keys() - doubtful


def undecided(texts: Collection[str]) -> set[str]:
    """Those that are -1 beside a 0. Where 0 says no, -1 says that nobody is sure."""
    keys = {text: spelling_key(text) for text in texts}
    return {text for text in texts if keys[text] == "-1"} if "0" in keys.values() else set()


def is_among(text: str, words: Collection[str]) -> bool:
    """Whether the text is one of a user's own words, however it is spelled."""
    return bool(words) and spelling_key(text) in map(spelling_key, words)


def says_missing(text: str, more: Collection[str] = ()) -> bool:
    """Whether the text says that a value is not known. `more` are the user's own words for that."""
    plain = tidied(text)
    if is_among(text, more) or _PLACEHOLDER.fullmatch(plain):
        return True
    key = re.sub(r"[\s_\-.'\[\]<>()]", "", plain.casefold())
    return plain != "Na" and bool(_MISSING.fullmatch(key))  # Na is more likely sodium.


def says_nothing(text: str) -> bool:
    """Whether the text stands for an empty list of labels."""
    return bool(_NOTHING.fullmatch(spelling_key(text)))


def split_part(text: str) -> str | None:
    """`"train"`, `"validation"` or `"test"`, if the text is a word for that part of a split."""
    key = name_key(text)
    return next((part for part, words in _SPLIT_PARTS.items() if re.fullmatch(words, key)), None)


def fold_number(text: str) -> int | None:
    """The number in `3` or `fold_3`."""
    found = re.fullmatch(r"(?:(?:k?fold|split|cv)[ _-]?)?(-1|[0-9]+)", text, re.IGNORECASE)
    return None if found is None else int(found[1])


def is_verdict(text: str) -> bool:
    return bool(_VERDICT.fullmatch(spelling_key(text)))


def names_absence(name: str) -> bool:
    """Whether a class with this name is only the lack of another, as normal is of tumour."""
    word = tidied(name).casefold()
    is_no = as_flag(word) is False and word != "f"  # An f may mean female, and not false.
    return is_no or says_nothing(word) or bool(_ABSENCE.fullmatch(word))
