"""Which instance an answer is about, though the data may have been sorted anew since."""

import functools
import hashlib
from collections.abc import Sequence

import numpy as np

from mimljax.bags import Bags
from mimljax.bags.words import name_key, plain_label
from mimljax.io.cells import as_text
from mimljax.io.common import DataError
from mimljax.io.labels.names import natural_order
from mimljax.review.answer_rows import AnswerRow

_LETTERS = 6


def _letters(values: np.ndarray) -> str:
    """No spreadsheet reads these as a number."""
    digest = hashlib.sha256(values.tobytes()).digest()
    return "".join("bcdfghjkmnpqstvz"[byte % 16] for byte in digest[:_LETTERS])


def check_codes(bags: Bags, rows: np.ndarray) -> list[str]:
    """What ties an answer to each of these instances, in whatever order named columns come.

    The first half is of the sorted values, and so is the same for all one-hot rows. It is the
    whole code in the tables that users have from before the second half.
    """
    values = np.asarray(bags.instances[rows], "<f4") + np.float32(0)  # -0.0 becomes 0.0.
    if names := bags.feature_names:
        keys = [natural_order(name_key(name)) for name in names]
        values = values[:, sorted(range(len(keys)), key=keys.__getitem__)]
    return [_letters(np.sort(own.ravel())) + _letters(own) for own in values]


class _Finder:
    def __init__(self, bags: Bags) -> None:
        self._bags, self._position = bags, {name: bag for bag, name in enumerate(bags.ids)}
        self._codes = functools.cache(self._codes_in)

    def _codes_in(self, bag: int) -> dict[int, str]:
        rows = np.arange(*self._bags.offsets[bag : bag + 2])
        return dict(zip(rows.tolist(), check_codes(self._bags, rows), strict=True))

    def bag(self, row: AnswerRow) -> int:
        if row.bag not in self._position:
            raise DataError(
                f"{row.place}: the data has no bag {row.bag!r}. Give the data that the questions "
                "came from; add new bags to it with NA for their labels. Ids are text, so check "
                "that no spreadsheet has turned 007 into 7."
            )
        return self._position[row.bag]

    def stated(self, row: AnswerRow) -> int | None:
        """The instance at the row's position, if its bag is that long."""
        bag, number = self.bag(row), plain_label(row.instance)
        start, end = self._bags.offsets[bag : bag + 2].tolist()
        return start + int(number) if number.isdecimal() and start + int(number) < end else None

    def _agreeing(self, row: AnswerRow, instances: list[int]) -> list[set[int]]:
        """For each carried column in the row, such as a start time, the instances that match."""
        return [
            {own for own in instances if plain_label(as_text(values[own])) == plain_label(cell)}
            for name, cell in row.others
            if (values := self._bags.columns.get(name)) is not None
        ]

    def _narrowed(self, row: AnswerRow, instances: list[int]) -> list[int]:
        """A spreadsheet may have rewritten a column's cells, so that none of them matches."""
        agreeing = filter(None, self._agreeing(row, instances))
        return sorted(set(instances).intersection(*agreeing)) or instances

    def _unchecked(self, row: AnswerRow, stated: int | None) -> int:
        """With no check, the position counts unless the carried columns point elsewhere."""
        bag = self.bag(row)
        if stated is None:
            raise DataError(
                f"{row.place}: the bag {row.bag!r} has no instance {row.instance!r}. Give a number "
                f"from 0 to {self._bags.sizes[bag] - 1}, or leave it empty for the whole bag."
            )
        if all(self._agreeing(row, [stated])):
            return stated
        found = self._narrowed(row, list(range(*self._bags.offsets[bag : bag + 2])))
        if stated not in found and len(found) > 1:
            raise DataError(
                f"{row.place}: its carried columns are not those of instance {row.instance} of the "
                f"bag {row.bag!r}. Give the data in the order that the questions came from."
            )
        return stated if stated in found else found[0]

    def candidates(self, row: AnswerRow) -> list[int]:
        """The instances that the row could be about. They all have the same features."""
        bag, stated, check = self.bag(row), self.stated(row), row.check.lower()
        if not check:
            return [self._unchecked(row, stated)]
        if stated is not None:
            is_unmoved = check_codes(self._bags, np.array([stated])) == [check]
            if is_unmoved and all(self._agreeing(row, [stated])):
                return [stated]
        codes = self._codes(bag)
        found = [own for own, code in codes.items() if check in (code, code[:_LETTERS])]
        found = self._narrowed(row, found)
        if not found:
            raise DataError(
                f"{row.place}: instance {row.instance} of the bag {row.bag!r} is not the one "
                "that was asked about. Give the data that the questions came from. If only its "
                "features have changed, delete the column 'check'."
            )
        if len({codes[own] for own in found}) > 1:
            raise DataError(
                f"{row.place}: its check fits {len(found)} different instances of the bag "
                f"{row.bag!r}. Give the data in the order that the questions came from, and delete "
                "the column 'check'; or carry along the same columns, such as a start time."
            )
        return found


def locate(bags: Bags, rows: Sequence[AnswerRow]) -> list[tuple[int, int | None]]:
    """Each row's bag, and its instance among all of them; None for the bag as a whole."""
    finder = _Finder(bags)
    questions = [row._replace(place="", answer="", guess="") for row in rows]
    candidates = {
        question: finder.candidates(row)
        for question, row in zip(questions, rows, strict=True)
        if row.instance
    }
    chosen = {
        own: finder.stated(own) for own in candidates if finder.stated(own) in candidates[own]
    }
    taken = set(chosen.values())
    for question, instances in candidates.items():
        if question not in chosen:  # Two questions on identical instances get one each.
            chosen[question] = next((own for own in instances if own not in taken), instances[0])
            taken.add(chosen[question])
    return [(finder.bag(row), chosen.get(own)) for own, row in zip(questions, rows, strict=True)]
