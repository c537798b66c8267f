import ast
import functools
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import jax
import numpy as np
import pytest

import mimljax
from mimljax.likelihood.binary import POOLINGS
from proofs import imperfect, louis, mutations, packed, report, runner, solvers
from proofs.faults import FAULTS, Fault
from proofs.harness import FLOAT32_TOLERANCE, TOLERANCE, Check, Sides, checks_in

ROOT = Path(__file__).parents[1]
# They check arguments, choose contexts and pass arrays on.
COMPUTE_NOTHING = {"__init__.py", "context_sets.py", "inputs.py", "meshes.py"}


def python(*arguments):
    environment = {name: value for name, value in os.environ.items() if name != "XLA_FLAGS"}
    return subprocess.run(
        [sys.executable, *arguments], cwd=ROOT, env=environment, capture_output=True, text=True
    )


@pytest.mark.slow
def test_the_proofs_pass_and_say_which_solver_answered():
    done = python("-m", "proofs")
    assert done.returncode == 0, done.stdout + done.stderr
    count = sum(len(checks_in(module)) for module in runner.MODULES)
    assert done.stdout.endswith(f"\n{count} passed, 0 failed\n")
    (row,) = (line for line in done.stdout.splitlines() if "exclusion, certified" in line)
    assert all(int(bags) > 100 for bags in row.split()[-2:])


def bp_hessian(bag):
    """With one label, belief propagation is exact. Twin: the Hessian of another bag."""
    found = bp_second_order(bag.logits, bag.labels)
    return Sides(found, *(louis.marginal_hessian(z, bag.labels) for z in (bag.logits, -bag.logits)))


def with_one_label():
    return [bag for bag in louis.largest_bags() if bag.labels.sum() == 1]


bp_second_order = jax.jit(jax.hessian(functools.partial(mimljax.log_likelihood, method="bp")))
IN_FLOAT64 = {"tolerance": TOLERANCE, "x64": True}
# More mixes of the paths in `python -m proofs`, which would take it half as long again.
VARIANTS = {
    **{
        f"{keyword} alone": imperfect.as_check("", ((keyword,), True, *imperfect.WITH_LABELS))
        for keyword in imperfect.KEYWORDS
    },
    "all four": imperfect.as_check("", (imperfect.KEYWORDS, True, *imperfect.WITH_LABELS)),
    "Hessian, no novel class": imperfect.as_check("", (imperfect.KEYWORDS, False, "hessian")),
    "no labels": imperfect.as_check("", (("contexts",), True, "instances", "labels")),
    "Hessian of belief propagation": Check("", "", with_one_label, bp_hessian, 5e-5),
    "nine labels, float64": solvers.bounded_memory._replace(**IN_FLOAT64),
    "partial labels, float64": packed.partial._replace(**IN_FLOAT64),
    "two blocks, float32": packed.two_blocks._replace(tolerance=FLOAT32_TOLERANCE, x64=False),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", VARIANTS)
def test_variant(name):
    outcome = VARIANTS[name].run()
    assert outcome.passed, outcome


@pytest.mark.parametrize(
    ("sides", "passes"),
    [
        (Sides(1, 1, 2), True),
        (Sides(-np.inf, -np.inf, 2), True),
        (Sides(1, 1 + 1e-9, 2), False),
        (Sides(1, np.nan, 2), False),
        (Sides(np.nan, np.nan, 2), False),
        (Sides(-np.inf, -1e300, 2), False),
        (Sides(1, 1, 1), False),
    ],
)
def test_a_check_needs_agreement_and_a_rejected_twin(sides, passes, capsys):
    check = Check("example", "none", lambda: [Sides(1, 1, 1), sides], lambda case: case)
    assert report.print_outcomes([check.run()]) == [passes]
    assert ("FAILED" in capsys.readouterr().out) != passes


def test_a_solver_that_answers_nothing_is_named():
    counts = Counter({("one", "float64"): 0, ("one", "float32"): 3, ("other", "float64"): 0})
    assert report.print_answers(counts) == ["other"]


def test_no_module_of_checks_is_left_out_of_the_run_or_the_docs():
    modules = {path.stem for path in (ROOT / "proofs").glob("[!_]*.py")}
    assert {module for module in modules if checks_in(module)} == set(runner.MODULES)
    page = (ROOT / "docs" / "proofs.md").read_text("utf-8")
    assert [module for module in runner.MODULES if f"proofs/{module}.py" not in page] == []


def test_every_fault_applies_and_names_a_check():
    for fault in FAULTS:
        ast.parse(mutations.mutated(fault))
        assert [check.result for check in checks_in(fault.module)].count(fault.result) == 1, fault


def is_solver_or_rule(node):
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        return getattr(node.value.func, "attr", "").startswith(("defjvp", "defvjp", "def_vmap"))
    if not isinstance(node, ast.FunctionDef):
        return False
    decorators = " ".join(map(ast.unparse, node.decorator_list))
    return (
        ".def" in decorators
        or node.name in {"cover", *POOLINGS}
        or (node.returns is not None and "Cover" in ast.unparse(node.returns))
    )


def without_a_fault(file, source):
    """The file if it has none, or else its solvers and derivative rules that have none."""
    texts = [fault.right for fault in FAULTS if fault.file == file]
    lines = [source[: source.index(text)].count("\n") + 1 for text in texts]
    return [file] * (not lines) or [
        f"{file}:{node.lineno}"
        for node in filter(is_solver_or_rule, ast.walk(ast.parse(source)))
        if not any(node.lineno <= line <= node.end_lineno for line in lines)
    ]


def test_every_solver_and_derivative_rule_has_a_fault():
    paths = (mutations.PACKAGE / "likelihood").rglob("*.py")
    missing = [
        place
        for path in paths
        if path.name not in COMPUTE_NOTHING
        for place in without_a_fault(
            path.relative_to(mutations.PACKAGE).as_posix(), path.read_text("utf-8")
        )
    ]
    assert missing == [], "Add a row for each to proofs/faults.py."


@pytest.mark.parametrize(
    "new", ["def quicker(q) -> Cover: ...", "@f.defjvp\ndef rule(a, b): ...", "f.defvjp(a, b)"]
)
def test_a_new_solver_or_rule_is_noticed(new):
    file = "likelihood/exact/dispatch.py"
    assert len(without_a_fault(file, (mutations.PACKAGE / file).read_text("utf-8") + new)) == 1
    assert without_a_fault("likelihood/exact/new.py", new) == ["likelihood/exact/new.py"]


@pytest.mark.slow
def test_a_change_that_is_no_fault_is_reported_as_missed():
    check = "likelihood/binary.py", "zhu_theorem2", "milboost_weights"
    faults = [Fault(*check, "size, -size", wrong) for wrong in ("size, 0 - size", "size, size")]
    done = python("-c", f"from proofs.mutations import *; sys.exit(not run({faults}))")
    assert done.returncode == 1 and done.stdout.endswith("1 caught, 1 missed\n"), done.stderr
    assert "MISSED  size, -size -> size, 0 - size" in done.stdout
