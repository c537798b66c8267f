"""Relational ARFF: Weka's multi-instance files, and MIML files with a Mulan list of labels."""

import dataclasses
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np

from mimljax.bags import Bags
from mimljax.bags.checks import some_of
from mimljax.bags.labels import Labels, parse
from mimljax.io import names, sheets, text
from mimljax.io.cells import as_flag, as_numbers, as_text
from mimljax.io.common import DataError, Options, Reading, option, refuse_dense_size
from mimljax.io.roles import Header
from mimljax.io.selection import select_columns
from mimljax.io.table import read_table

_QUOTED = r"""'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+\""""
_VALUE = re.compile(rf"""\s*+({_QUOTED}|[^,'"{{}}%]*+)\s*+(,|%.*|\Z)""", re.DOTALL)
_SPARSE_VALUE = re.compile(
    rf"""\s*+([0-9]{{1,9}})\s++({_QUOTED}|[^,'"{{}}]*+)\s*+(,|\Z)""", re.DOTALL
)
_ATTRIBUTE = re.compile(rf"@attribute\s++({_QUOTED}|[^\s{{]++)\s*+(\S.*)", re.IGNORECASE)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
_LARGEST_XML = 2**26

Value = str | None
"""None is ARFF's `?`."""


class _Attribute(NamedTuple):
    name: str
    nominal: list[Value] | None
    inner: list["_Attribute"] | None

    @property
    def omitted(self) -> Value:
        """What a sparse row means by leaving it out."""
        return self.nominal[0] if self.nominal else None if self.inner is not None else "0"

    @property
    def is_flag(self) -> bool:
        return self.nominal is not None and all(
            as_flag(value or "") is not None for value in self.nominal
        )


def _unquoted(token: str) -> Value:
    token = token.strip()
    if token[:1] in ("'", '"'):
        return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), token[1:-1])
    return None if token == "?" else token


def _tokens(pattern: re.Pattern[str], row: str, place: str) -> Iterator[re.Match[str]]:
    position = 0
    while match := pattern.match(row, position):
        yield match
        if match.groups()[-1] != ",":
            return
        position = match.end()
    raise DataError(
        f"{place}: cannot read the values from {row[position : position + 40]!r}. "
        "Check its quotes and commas."
    )


def _values(row: str, attributes: list[_Attribute], place: str) -> list[Value]:
    values: list[Value]
    if row.startswith("{") and row.endswith("}"):
        values = [attribute.omitted for attribute in attributes]
        for entry in _tokens(_SPARSE_VALUE, row[1:-1], place) if row[1:-1].strip() else ():
            if int(entry[1]) >= len(values):
                raise DataError(
                    f"{place}: there is no attribute {entry[1]}; they run from 0 to "
                    f"{len(values) - 1}. Mend the index."
                )
            values[int(entry[1])] = _unquoted(entry[2])
    elif re.search(r"""['"?%{]""", row):
        values = [_unquoted(token[1]) for token in _tokens(_VALUE, row, place)]
    else:
        values = [value.strip() for value in row.split(",")]
    if len(values) != len(attributes):
        raise DataError(
            f"{place}: it has {len(values)} values for {len(attributes)} attributes. "
            "Mend the row or the header."
        )
    return values


def _header(path: Path, lines: Iterator[tuple[int, str]]) -> list[_Attribute]:
    outer: list[_Attribute] = []
    current = outer
    for number, line in lines:
        place, keyword = f"{path}, line {number}", line.split()[0].lower()
        if keyword == "@data" and current is outer and outer:
            return outer
        if keyword == "@end" and current is not outer:
            current = outer
        elif declaration := _ATTRIBUTE.fullmatch(line):
            name, kind = as_text(_unquoted(declaration[1])), declaration[2]
            nominal = (
                [_unquoted(token[1]) for token in _tokens(_VALUE, kind[1 : kind.rfind("}")], place)]
                if kind[0] == "{"
                else None
            )
            inner: list[_Attribute] | None = [] if kind.lower().startswith("relational") else None
            if inner is not None and any(attribute.inner is not None for attribute in outer):
                raise DataError(
                    f"{place}: only one relational attribute, the bag, can be read. "
                    f"Remove {name!r}."
                )
            current.append(_Attribute(name, nominal, inner))
            current = current if inner is None else inner
        elif keyword != "@relation":
            raise DataError(
                f"{place}: did not expect {line[:40]!r}. "
                "Declare each @attribute, @end the bag, and then write @data."
            )
    raise DataError(f"{path}: it has no @data line. Check that it is a whole ARFF file.")


def _mulan_labels(path: Path) -> list[str]:
    if path.stat().st_size > _LARGEST_XML:
        raise DataError(f"{path}: it is too large for a list of labels. Give Mulan's XML file.")
    content = "".join(text.lines(path, text.detect_encoding(path, Options())))
    if "<!ENTITY" in content:
        raise DataError(f"{path}: XML entities are not read. Write the labels' names out.")
    try:
        root = ElementTree.fromstring(content.strip())
    except ElementTree.ParseError as error:
        raise DataError(f"{path}: this is not well-formed XML ({error}). Mend it.") from None
    return [
        as_text(node.get("name")) for node in root.iter() if node.tag.rpartition("}")[2] == "label"
    ]


def _label_list(path: Path, options: Options) -> Path | None:
    """The XML file that was asked for, or the one whose name this file's name starts with."""
    if options.labels_file is not None:
        return options.labels_file if options.labels_file.suffix.lower() == ".xml" else None
    beside = (xml for xml in path.parent.glob("*.xml") if path.stem.startswith(xml.stem))
    return max(beside, key=lambda xml: len(xml.stem), default=None)


def _instances(content: Value, attributes: list[_Attribute], place: str) -> np.ndarray:
    rows = [row.strip() for row in (content or "").splitlines() if row.strip()]
    cells = [
        value or "?"
        for row in rows
        for value in _values(row, attributes, place + ", inside the bag")
    ]
    numbers = as_numbers(cells, ".")
    if isinstance(numbers, int):
        name = attributes[numbers % len(attributes)].name
        raise DataError(
            f"{place}: the attribute {name!r} holds {cells[numbers][:40]!r}. "
            "Features must be numbers."
        )
    return numbers.reshape(len(rows), len(attributes))


def _labels(
    path: Path,
    attributes: list[_Attribute],
    rows: list[list[Value]],
    lines: list[int],
    listed: bool,
) -> Labels | None:
    if all(value is None for row in rows for value in row):
        return None
    are_flags = listed or len(attributes) > 1
    for line, row in zip(lines, rows, strict=True):
        for attribute, value in zip(attributes, row, strict=True):
            is_declared = attribute.nominal is None or value in attribute.nominal
            if value is not None and (not is_declared or (are_flags and as_flag(value) is None)):
                raise DataError(
                    f"{path}, line {line}: the label {attribute.name!r} is {value!r}. "
                    "Give every bag a declared value (0 or 1 for several labels), or choose the "
                    f"labels with {option('labels')}."
                )
    if are_flags:
        flags = [[as_flag(value or "") for value in row] for row in rows]
        return parse(flags, [attribute.name for attribute in attributes])
    return names.label_matrix(
        [None if value is None else names.signed_label(as_text(value)) for (value,) in rows]
    )


def _label_positions(
    path: Path, attributes: list[_Attribute], others: list[int], wanted: list[str]
) -> list[int]:
    if missing := set(wanted) - {attributes[position].name for position in others}:
        raise DataError(
            f"{path}: it has no attributes for the labels {some_of(sorted(missing))}. "
            "Check the list of labels."
        )
    if wanted:
        return [position for position in others if attributes[position].name in wanted]
    if len(others) > 1 and not all(attributes[position].is_flag for position in others):
        raise DataError(
            f"{path}: it is not clear which of "
            f"{some_of(attributes[position].name for position in others)} are labels. "
            f"Name them with {option('labels')}, or give Mulan's XML with {option('labels_file')}."
        )
    return others


def read_arff(path: Path, options: Options) -> Reading:
    encoding = text.detect_encoding(path, options)
    stripped = (
        (number, line.strip()) for number, line in enumerate(text.lines(path, encoding, options), 1)
    )
    content = ((number, line) for number, line in stripped if line and not line.startswith("%"))
    attributes = _header(path, content)
    rows = (
        (number, _values(line, attributes, f"{path}, line {number}")) for number, line in content
    )
    how = {"format": "ARFF", "encoding": encoding}
    bag = next((position for position, attribute in enumerate(attributes) if attribute.inner), None)
    if bag is None:
        chunks = sheets.chunked(str(path), rows, len(attributes))
        return read_table(
            sheets.Sheet(
                str(path),
                [attribute.name for attribute in attributes],
                chunks,
                how,
                implied=Options(),
            ),
            dataclasses.replace(options, decimal="."),
        )

    inner, xml = attributes[bag].inner or [], _label_list(path, options)
    others = [position for position in range(1, len(attributes)) if position != bag]
    if options.labels_file is not None and xml is None:
        labels = []  # They are joined later, from a table.
    elif options.labels:
        outer_names = [attributes[position].name for position in others]
        header = Header(sheets.Sheet(str(path), outer_names, iter(()), how))
        labels = sorted(others[column] for column in header.select(options.labels, "labels"))
    else:
        labels = _label_positions(path, attributes, others, _mulan_labels(xml) if xml else [])
    lines, arrays, outer, size = [], [], [], 0
    for number, values in rows:
        size += (values[bag] or "").count("\n") + 1
        refuse_dense_size(path, (size, len(inner) + len(attributes)))
        arrays.append(_instances(values[bag], inner, f"{path}, line {number}"))
        lines.append(number)
        outer.append([None if position == bag else value for position, value in enumerate(values)])
    if not arrays:
        raise DataError(f"{path}: it has no rows after @data. Add the bags.")
    ids = [as_text(row[0]) for row in outer] if bag else None
    if ids and "" in ids:
        raise DataError(f"{path}, line {lines[ids.index('')]}: the bag has no id. Give it one.")
    bags = Bags.from_list(arrays, ids=ids, feature_names=[attribute.name for attribute in inner])
    given = _labels(
        path,
        [attributes[position] for position in labels],
        [[row[position] for position in labels] for row in outer],
        lines,
        bool(xml and not options.labels),
    )
    carried = {
        attributes[position].name: np.repeat(
            np.array([as_text(row[position]) for row in outer], object), bags.sizes
        )
        for position in others
        if position not in labels
    }
    bags = dataclasses.replace(names.labelled(bags, given), columns=carried)
    how["labels"] = (
        str(xml)
        if xml and not options.labels
        else some_of(attributes[position].name for position in labels)
    )
    return select_columns(Reading(bags, how, (xml,) if xml else ()), str(path), options)
