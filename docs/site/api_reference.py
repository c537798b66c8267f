"""The `reference` directive, and single backticks that link to the names they hold."""

import inspect
import pkgutil
import re
from collections.abc import Iterator
from typing import Any

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.environment import BuildEnvironment
from sphinx.pycode import ModuleAnalyzer
from sphinx.util.docutils import SphinxDirective, SphinxRole
from sphinx.util.nodes import make_refnode


def _is_ours(value: Any) -> bool:
    return (getattr(value, "__module__", None) or "").startswith("mimljax")


def _members(cls: type) -> Iterator[str]:
    """Our methods and properties, inherited ones too, and the fields that have a docstring."""
    for base in filter(_is_ours, reversed(cls.__mro__)):
        fields = ModuleAnalyzer.for_module(base.__module__).find_attr_docs()
        yield from (name for owner, name in fields if owner == base.__name__)
        for name in vars(base):
            member = getattr(cls, name, None)
            if _is_ours(getattr(member, "fget", member)):
                yield name


class Reference(SphinxDirective):
    """A table of the listed names of a module, and then an entry for each."""

    required_arguments = 1
    has_content = True

    def run(self) -> list[nodes.Node]:
        module, names = self.arguments[0], " ".join(self.content).split()
        lines = [f".. currentmodule:: {module}"]
        if len(names) > 1:
            lines += [".. autosummary::", "   :nosignatures:", "", *(f"   {own}" for own in names)]
        for name in names:
            value = pkgutil.resolve_name(f"{module}:{name}")
            kind = "class" if inspect.isclass(value) else "function" if callable(value) else "data"
            lines += ["", f".. auto{kind}:: {name}"]
            if kind == "class":
                if members := [own for own in dict.fromkeys(_members(value)) if own[0] != "_"]:
                    lines.append(f"   :members: {', '.join(members)}")
            elif kind == "data":
                lines.append("   :no-value:")
        return self.parse_text_to_nodes("\n".join(lines))


class CodeOrLink(SphinxRole):
    def run(self) -> tuple[list[nodes.Node], list[nodes.system_message]]:
        code = nodes.literal(self.rawtext, self.text)
        if not re.fullmatch(r"\w+(\.\w+)*", self.text):
            return [code], []
        link = addnodes.pending_xref(
            "", code, refdomain="py", reftype="obj", reftarget=self.text, refdoc=self.env.docname
        )
        link.attributes |= {key: self.env.ref_context.get(key) for key in ("py:module", "py:class")}
        link["optional"] = True
        return [link], []


def _resolve_short_name(
    app: Sphinx, env: BuildEnvironment, link: addnodes.pending_xref, code: nodes.Element
) -> nodes.Element | None:
    """Find `boost` or `linear.Params` from any module. What is no public name stays plain code."""
    if not link.get("optional"):
        return None
    objects, target = env.domains.python_domain.objects, link["reftarget"]
    names = [f"mimljax.{target}"]
    if "." in target or (target[0].isupper() and target[1:]):
        names += [name for name in objects if name.endswith(f".{target}")]
    for name in names:
        if entry := objects.get(name):
            return make_refnode(app.builder, link["refdoc"], entry.docname, entry.node_id, code)
    return code


def _keep_colons(app: Sphinx, what: str, name: str, value: Any, _: Any, lines: list[str]) -> None:
    """Napoleon takes all before an attribute's first colon for a type, so give it an empty one."""
    if what in ("attribute", "data", "property") and lines and lines[0]:
        lines[0] = f": {lines[0]}"


def setup(app: Sphinx) -> dict[str, Any]:
    app.add_directive("reference", Reference)
    app.add_role("code-or-link", CodeOrLink())
    app.connect("autodoc-process-docstring", _keep_colons, priority=100)
    app.connect("missing-reference", _resolve_short_name)
    return {"parallel_read_safe": True}
