"""Every public name says what it takes and returns, and has an example for pytest to run."""

import inspect
import re
from typing import Any, NamedTuple

import pytest

from tests import public

NAMES = {name: value for name, value in public.names().items() if callable(value)}


def section(text: str, title: str) -> str:
    found = re.search(rf"^{title}:\n((?: +.*\n|\n)+)", text + "\n", re.M)
    return found[1] if found else ""


def entries(text: str, title: str) -> set[str]:
    return set(re.findall(r"^    \**(\w+):\s+\S", section(text, title), re.M))


def gaps(value: Any, *, needs_example: bool = True) -> list[str]:
    """What a docstring lacks, or has too much of."""
    text = inspect.cleandoc(value.__doc__ or "")
    # A NamedTuple or a dataclass with no docstring is given its signature for one.
    if not text or text.startswith(f"{getattr(value, '__name__', '')}("):
        return ["no docstring"]
    if isinstance(value, property):
        return []
    found = ["no example"] if needs_example and ">>> " not in text else []
    if inspect.isclass(value) and issubclass(value, Warning):
        return found
    if hasattr(value, "_fields"):
        with_own = re.findall(r'^ +(\w+): .*\n +r?"""', inspect.getsource(value), re.M)
        bare = set(value._fields) - entries(text, "Attributes") - set(with_own)
        return found + [f"{name} is not under Attributes" for name in sorted(bare)]
    signature = inspect.signature(value)
    arguments = {name for name in signature.parameters if name != "self"}
    described = entries(text, "Args")
    found += [f"no argument is called {name}" for name in sorted(described - arguments)]
    if inspect.isclass(value):
        described |= {name for name in arguments if name[0] == "_"}
    elif signature.return_annotation not in (None, "None"):
        found += [] if section(text, "(?:Returns|Yields)").strip() else ["no Returns"]
    return found + [f"{name} is not under Args" for name in sorted(arguments - described)]


@pytest.mark.parametrize("name", NAMES)
def test_a_public_name_is_documented(name):
    found = {name: gaps(NAMES[name])}
    for own, member in public.members(NAMES[name]).items():
        found[own] = gaps(member, needs_example=False)
    assert {own: lacks for own, lacks in found.items() if lacks} == {}


def test_names_are_found_in_modules_and_on_base_classes():
    assert {"mimljax.fit", "mimljax.scorers.rbf.kernel", "mimljax.vision.Found"} <= set(NAMES)
    members = set(public.members(NAMES["mimljax.MILBoostClassifier"]))
    assert {"save", "novelty_scores", "depth_"} <= members
    assert not {"set_fit_request", "get_params"} & members


WHOLE = """Scale a number.

Args:
    x: A scalar.
    by: The factor.

Returns:
    The product.

Examples:
    >>> scale(1)
"""


@pytest.mark.parametrize(
    ("removed", "added", "expected"),
    [
        ("", "", []),
        (WHOLE, "", ["no docstring"]),
        ("    by: The factor.\n", "", ["by is not under Args"]),
        ("The factor.", "", ["by is not under Args"]),
        ("by:", "times:", ["no argument is called times", "by is not under Args"]),
        ("    The product.\n", "", ["no Returns"]),
        (">>> ", "", ["no example"]),
    ],
    ids=["whole", "empty", "argument", "description", "renamed", "result", "example"],
)
def test_a_gap_is_noticed(removed, added, expected):
    def scale(x: float, *, by: float = 2) -> float:
        return x * by

    scale.__doc__ = WHOLE.replace(removed, added)
    assert gaps(scale) == expected


def test_a_field_needs_a_description():
    class Box(NamedTuple):
        """A box.

        Attributes:
            left: Where it starts.
        """

        left: int
        width: int
        """In pixels."""
        height: int

    assert gaps(Box, needs_example=False) == ["height is not under Attributes"]


def test_a_docstring_that_python_wrote_does_not_count():
    class Pair(NamedTuple):
        first: int

    assert gaps(Pair) == gaps(property(lambda self: 0)) == ["no docstring"]
