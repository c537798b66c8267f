"""The public names, found from the package and not from the docs."""

import inspect
import pkgutil
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import mimljax


def _is_ours(value: Any) -> bool:
    return (getattr(value, "__module__", None) or "").startswith("mimljax")


def _offered_by(module: ModuleType) -> Iterator[tuple[str, Any]]:
    """What is in `__all__`, and whatever else the module defines without an underscore."""
    names = {*getattr(module, "__all__", ())}
    for name, value in vars(module).items():
        if name[0] != "_" and getattr(value, "__module__", None) == module.__name__:
            names.add(name)
    for name in sorted(names):
        value = getattr(module, name)
        if inspect.ismodule(value):
            yield from _offered_by(value)
        else:
            yield f"{module.__name__}.{name}", value


def names() -> dict[str, Any]:
    """Every public function, class and constant, by its full name."""
    return dict(_offered_by(mimljax)) | dict(_offered_by(pkgutil.resolve_name("mimljax.vision")))


def members(cls: Any) -> dict[str, Any]:
    """The public methods and properties of a class, without those that scikit-learn adds."""
    found = {name: getattr(cls, name, None) for name in dir(cls) if name[0] != "_"}
    return {
        name: member
        for name, member in found.items()
        if inspect.isclass(cls) and _is_ours(getattr(member, "fget", member))
    }
