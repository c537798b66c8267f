from pathlib import Path

import numpy as np
import pytest

import mimljax
import proofs
from proofs import pham_surrogate, zhu_theorem1, zhu_theorem2
from proofs.__main__ import MODULES, checks_in, main
from proofs.harness import Check, Sides

pytestmark = pytest.mark.numerical

CHECKS = [check for module in MODULES for check in checks_in(module)]


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.result)
def test_check(check):
    outcome = check.run()
    assert outcome.passed, outcome


@pytest.mark.parametrize(
    ("name", "check"),
    [
        ("log_likelihood", zhu_theorem1.library_label_set),
        ("noisy_or_log_likelihood", zhu_theorem1.library_noisy_or),
        ("posterior", pham_surrogate.library_posterior),
        ("milboost_weights", zhu_theorem2.library_weights),
    ],
)
def test_an_error_of_one_part_in_a_thousand_fails_the_run(name, check, monkeypatch, capsys):
    right = getattr(mimljax, name)
    monkeypatch.setattr(mimljax, name, lambda *args, **options: 1.001 * right(*args, **options))
    assert check in CHECKS and main([check]) == 1 and "FAILED" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("sides", "code"),
    [
        (Sides(1, 1, 2), 0),
        (Sides(1, 1 + 1e-9, 2), 1),
        (Sides(1, np.nan, 2), 1),
        (Sides(1, 1, 1), 1),
    ],
)
def test_a_check_needs_agreement_and_a_rejected_twin(sides, code):
    assert (
        main([Check("example", "none", lambda: [Sides(1, 1, 1), sides], lambda case: case)]) == code
    )


def test_no_module_of_checks_is_left_out_of_the_run_or_the_docs():
    folder = Path(proofs.__file__).parent
    assert {
        path.stem for path in folder.glob("*.py") if "\n@check(" in path.read_text("utf-8")
    } == set(MODULES)
    page = (folder.parent / "docs" / "proofs.md").read_text("utf-8")
    assert [module for module in MODULES if f"proofs/{module}.py" not in page] == []
