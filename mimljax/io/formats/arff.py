"""Relational ARFF: Weka's multi-instance files, and MIML files with a Mulan list of labels."""

import dataclasses
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
import pandas as pd

from mimljax.bags import Bags
from mimljax.bags.checks import some_of
from mimljax.bags.words import as_flag, name_key
from mimljax.io.cells import as_number, as_numbers, as_text, texts
from mimljax.io.common import DataError, Options, Reading, notice, option, refuse_dense_size
from mimljax.io.labels.labelling import bag_labels
from mimljax.io.labels.names import labelled
from mimljax.io.tables.assembly import read_table
from mimljax.io.tables.roles import Header
from mimljax.io.tables.rows import bag_ids
from mimljax.io.tables.selection import select_columns
from mimljax.io.tables.table import LABEL_NAMES, Table, chunked
from mimljax.io.text import Text

_QUOTED = r"""'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+\""""
_VALUE = re.compile(rf"""\s*+()({_QUOTED}|[^,'"{{}}%]*+)\s*+(,|%.*|\Z)""", re.DOTALL)
_ENTRY = re.compile(rf"""\s*+([0-9]{{1,9}})\s++({_QUOTED}|[^,'"{{}}]*+)\s*+(,|\Z)""", re.DOTALL)
_WORD = re.compile(rf"""{_QUOTED}|[^\s,'"]++""")
_UNCOMMENTED = re.compile(rf"""(?:{_QUOTED}|[^'"%]++)*+(?=%)""", re.DOTALL)
_WEIGHT = re.compile(r"(?<=[\s,}])\{\s*+([0-9.eE+-]++)\s*+\}$")
_ATTRIBUTE = re.compile(rf"@attribute\s++({_QUOTED}|[^\s{{]++)\s*+(\S.*)", re.IGNORECASE)
_ID_NAME = re.compile(r"bag|name|(\b|_)id$", re.IGNORECASE)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
_LARGEST_XML = 2**26

Value = str | None
"""None is ARFF's `?`."""


class _Attribute(NamedTuple):
    name: str
    nominal: list[Value]
    """The values that a nominal attribute declares. It is empty for other kinds."""
    inner: list["_Attribute"] | None
    """The attributes inside a relational attribute, which is the bag. None for other kinds."""


def _unquoted(token: str) -> Value:
    if token[:1] in ("'", '"'):
        return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), token[1:-1])
    return None if token.strip() == "?" else token.strip()


def _tokens(pattern: re.Pattern[str], row: str, place: str) -> Iterator[tuple[str, Value]]:
    """Each value, after its index if the row is sparse."""
    position = 0
    while match := pattern.match(row, position):
        yield match[1], _unquoted(match[2])
        if match[3] != ",":
            return
        position = match.end()
    rest = row[position : position + 40]
    raise DataError(f"{place}: cannot read the values from {rest!r}. Check its quotes and commas.")


def _bare(row: str, place: str) -> str:
    """A row without its comment and its weight."""
    uncommented = _UNCOMMENTED.match(row) if "%" in row else None
    if uncommented:
        row = uncommented[0].rstrip()
    weight = _WEIGHT.search(row) if row.endswith("}") else None
    if not weight:
        return row
    if as_number(weight[1], ".") != 1:
        source = place.rpartition(", line")[0]
        notice(f"{source}: its rows' weights are ignored. Give sample_weight to fit instead.")
    return row[: weight.start()].rstrip(", \t")


def _omitted_value(attribute: _Attribute) -> Value:
    """The value of an attribute that a sparse row leaves out."""
    if attribute.nominal:
        return attribute.nominal[0]
    return "0" if attribute.inner is None else None


def _sparse_values(row: str, attributes: list[_Attribute], place: str) -> list[Value]:
    values = [_omitted_value(attribute) for attribute in attributes]
    entries = row.rstrip(",")[1:-1].strip(", \t")
    if not entries:
        return values
    for index, value in _tokens(_ENTRY, entries, place):
        if int(index) >= len(values):
            raise DataError(f"{place}: there is no attribute {index}; they count from 0.")
        values[int(index)] = value
    return values


def _values(row: str, attributes: list[_Attribute], place: str) -> list[Value]:
    row = _bare(row, place)
    if row.startswith("{") and row.rstrip(",").endswith("}"):
        return _sparse_values(row, attributes, place)
    cells = row.split(",")
    if len(cells) == len(attributes) and not re.search(r"""['"?{]""", row):
        return [cell.strip() for cell in cells]
    # Weka also splits at spaces, and at any number of commas.
    words = _WORD.findall(row)
    if len(words) == len(attributes) and not _WORD.sub("", row).strip(", \t"):
        return list(map(_unquoted, words))
    values = [value for _, value in _tokens(_VALUE, row, place)]
    if len(values) != len(attributes):
        raise DataError(
            f"{place}: it has {len(values)} values for {len(attributes)} attributes. "
            "Mend the row or the header."
        )
    return values


def _header(path: Path, lines: Iterator[tuple[int, str]]) -> list[_Attribute]:
    outer: list[_Attribute] = []
    current = outer  # The list that declarations are added to: `outer`, or the bag's.
    for number, line in lines:
        place = f"{path}, line {number}"
        keyword = line.split()[0].lower()
        declaration = _ATTRIBUTE.fullmatch(line)
        if keyword == "@data" and current is outer and outer:
            return outer
        if keyword == "@end" and current is not outer:
            current = outer
        elif declaration:
            name = as_text(_unquoted(declaration[1]))
            kind = declaration[2]
            listed = _tokens(_VALUE, kind[1 : kind.rfind("}")], place) if kind[0] == "{" else ()
            inner: list[_Attribute] | None = [] if kind.lower().startswith("relational") else None
            if inner is not None and any(attribute.inner is not None for attribute in outer):
                raise DataError(f"{place}: only one relational attribute is read. Remove {name!r}.")
            current.append(_Attribute(name, [value for _, value in listed], inner))
            if inner is not None:
                current = inner
        elif keyword != "@relation":
            raise DataError(
                f"{place}: did not expect {line[:40]!r}. "
                "Declare each @attribute, @end the bag, and then write @data."
            )
    raise DataError(f"{path}: it has no @data line. Check that it is a whole ARFF file.")


def _mulan_labels(path: Path) -> list[str]:
    xml = "".join(Text(path).blocks()) if path.stat().st_size <= _LARGEST_XML else None
    # Entities are refused because a few nested ones can expand to gigabytes.
    if xml is None or "<!ENTITY" in xml:
        raise DataError(f"{path}: it is over 64 MiB or has entities. Give a plain list of labels.")
    try:
        nodes = ElementTree.fromstring(xml.strip()).iterfind(".//{*}label")
    except ElementTree.ParseError as error:
        raise DataError(f"{path}: this is not well-formed XML ({error}). Mend it.") from None
    return [as_text(node.get("name")) for node in nodes]


def _label_list(path: Path, options: Options) -> Path | None:
    """The XML file that was asked for, or the one whose name this file's name starts with."""
    if options.labels_files:
        return next((xml for xml in options.labels_files if xml.suffix.lower() == ".xml"), None)
    beside = (xml for xml in path.parent.glob("*.xml") if path.stem.startswith(xml.stem))
    return max(beside, key=lambda xml: len(xml.stem), default=None)


def _instances(content: Value, attributes: list[_Attribute], place: str) -> np.ndarray:
    rows = [row.strip() for row in (content or "").splitlines() if row.strip()]
    inside = f"{place}, inside the bag"
    cells = [value or "?" for row in rows for value in _values(row, attributes, inside)]
    numbers = as_numbers(cells, ".")
    if isinstance(numbers, int):
        name = attributes[numbers % len(attributes)].name
        cell = cells[numbers][:40]
        raise DataError(f"{place}: the attribute {name!r} holds {cell!r}. Give it numbers.")
    return numbers.reshape(len(rows), len(attributes))


def _label_names(
    path: Path, others: list[_Attribute], xml: Path | None, options: Options
) -> list[str]:
    given = [attribute.name for attribute in others]
    if options.labels_files and xml is None:
        return []  # The labels are joined later, from a table.
    if options.labels:
        columns = Header(str(path), given).select(options.labels, "labels")
        return [given[column] for column in columns]
    wanted = _mulan_labels(xml) if xml else []
    missing = some_of(sorted(set(wanted) - set(given)))
    if missing:
        raise DataError(f"{path}: it has no attributes for the labels {missing}. Check {xml}.")
    values = (value for attribute in others for value in attribute.nominal or [None])
    if not wanted and len(others) > 1 and any(as_flag(value or "") is None for value in values):
        raise DataError(
            f"{path}: it is not clear which of {some_of(given)} are labels. "
            f"Name them with {option('labels')}, or give Mulan's XML with {option('labels_file')}."
        )
    return wanted or given


def _id_column(
    path: Path, attributes: list[_Attribute], xml: Path | None, options: Options
) -> int | None:
    """The attribute that holds the ids: by default the first, unless it is the bag or a label."""
    header = Header(str(path), [attribute.name for attribute in attributes])
    first = attributes[0]
    named = header.matching(options.bag_column) if options.bag_column else []
    if named:
        return named[0] if attributes[named[0]].inner is None else None
    is_flag = first.nominal and all(as_flag(value or "") is not None for value in first.nominal)
    is_label = (
        name_key(first.name) in LABEL_NAMES
        or (is_flag and not _ID_NAME.search(first.name))
        or any(0 in header.matching(pattern) for pattern in options.labels)
        or (xml is not None and first.name in _mulan_labels(xml))
    )
    return None if is_label or first.inner is not None else 0


def _refuse_undeclared(table: Table, cells: pd.Series, attribute: _Attribute) -> None:
    if not attribute.nominal:
        return
    for line, value in cells.dropna().items():
        if value not in attribute.nominal:
            raise table.error(line, f"the label {attribute.name!r} is {value!r}. Declare it.")


def read_arff(path: Path, options: Options) -> Reading:
    text = Text(path, options)
    content = ((number, line) for number, line in text.content() if not line.startswith("%"))
    attributes = _header(path, content)
    rows = (
        (number, _values(line, attributes, f"{path}, line {number}")) for number, line in content
    )
    header = [attribute.name for attribute in attributes]
    how = {"format": "ARFF", "encoding": text.encoding}
    chunks = chunked(str(path), rows, len(header))
    table = Table(str(path), header, chunks, how, implied=Options(decimal="."), is_declared=True)
    bag = next((column for column, attribute in enumerate(attributes) if attribute.inner), None)
    if bag is None:
        return read_table(table, options)

    inner = attributes[bag].inner or []
    xml = _label_list(path, options)
    id_column = _id_column(path, attributes, xml, options)
    others = [column for column in range(len(header)) if column not in (bag, id_column)]
    wanted = _label_names(path, [attributes[column] for column in others], xml, options)
    labels = [column for column in others if header[column] in wanted]
    frames = list(chunks)
    if not frames:
        raise DataError(f"{path}: it has no rows after @data. Add the bags.")
    frame = pd.concat(frames)
    instance_count = sum((cell or "").count("\n") + 1 for cell in frame[bag])
    refuse_dense_size(path, (instance_count, len(inner) + len(header)))
    table.guesses_bag = id_column == 0 and not options.bag_column and not _ID_NAME.search(header[0])
    if id_column is not None:
        bag_ids(table, frame[id_column], options)  # Called for its checks of the ids.
    bags = Bags.from_list(
        (_instances(cell, inner, f"{path}, line {line}") for line, cell in frame[bag].items()),
        ids=None if id_column is None else texts(frame[id_column]),
        feature_names=[attribute.name for attribute in inner],
    )
    for column in labels:
        _refuse_undeclared(table, frame[column], attributes[column])
    is_listed = xml is not None and not options.labels
    if is_listed:
        table.implied = Options(labels=tuple(wanted))
    if frame[labels].notna().any(axis=None):
        given = bag_labels(table, frame[labels], np.arange(len(bags)), bags.ids, options)
        bags = labelled(bags, given, options.missing)
    carried = {
        header[column]: texts(frame[column]).repeat(bags.sizes)
        for column in others
        if column not in labels
    }
    how["labels"] = str(xml) if is_listed else some_of(header[column] for column in labels)
    reading = Reading(dataclasses.replace(bags, columns=carried), how, (xml,) if xml else ())
    return select_columns(reading, str(path), options)
