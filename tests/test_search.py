"""The search's one rule, on made-up errors and the real settings."""

import numpy as np
import pytest

from mimljax.learning.miml.architectures import BuiltIn
from mimljax.learning.miml.search import choose, starting_point
from mimljax.likelihood.models import LabelSet
from mimljax.tuning import Setting, Walk
from tests.planted import birds

BAGS = birds()
SPACE = BuiltIn(8, (), False, 0, may_be_linear=True).search_space(np.full(10, 5))
SPACE += LabelSet().search_space(BAGS, np.ones(len(BAGS)))
START = {
    "scorer": "linear",
    "penalty": 0.3,
    "width": 1,
    "scaling": "standard",
    "contexts": False,
    "novel_weight": 1,
    "size_neutral": False,
}
FLAT = np.ones(100)
# Over these 100 bags it has the mean 0, and the standard error 1.
NOISE = np.resize([1.0, -1.0], 100) * 99**0.5


def chosen(errors, *names):
    free = starting_point(SPACE, {})[1]
    return choose(
        lambda settings: errors(settings) * FLAT,
        START,
        [one for one in free if one.name in names],
        FLAT,
    )


@pytest.mark.parametrize(
    ("given", "free"),
    [
        ({}, "scaling penalty scorer width contexts novel_weight"),
        ({"width": 2, "scaling": "rank"}, "penalty scorer contexts novel_weight"),
        ({"novel_weight": 0.5}, "scaling penalty scorer width"),
        ({"contexts": False}, "scaling penalty scorer width novel_weight"),
        ({"contexts": 0.0}, "scaling penalty scorer width"),
        ({"contexts": 2, "novel_weight": 0.5}, "scaling penalty scorer width"),
    ],
)
def test_what_is_given_decides_what_is_searched(given, free):
    start, settings = starting_point(SPACE, given)
    assert [setting.name for setting in settings] == free.split()
    assert start == START | given


@pytest.mark.parametrize(("gain", "penalty"), [(1.01, 0.0949), (0.99, 0.3)])
def test_a_step_must_gain_more_than_its_standard_error(gain, penalty):
    def errors(settings):
        return 5 if settings["penalty"] >= 0.3 else 5 - gain + NOISE

    assert chosen(errors, "penalty")["penalty"] == penalty


def test_a_gain_without_noise_must_still_matter():
    assert chosen(lambda settings: 0.001 * settings["penalty"], "penalty") == START
    assert chosen(lambda settings: settings["penalty"], "penalty")["penalty"] < 0.01


@pytest.mark.parametrize(("handicap", "scorer"), [(-0.1, "rbf"), (0.1, "linear")])
def test_each_scorer_is_judged_at_its_own_best_settings(handicap, scorer):
    def errors(settings):
        penalty = np.log10(settings["penalty"])
        if settings["scorer"] == "linear":
            assert (settings["scaling"], settings["width"]) == ("standard", 1)
            return 1 + abs(penalty - np.log10(3))
        return 1 + handicap + abs(penalty + 3) + (settings["scaling"] != "rank")

    best = {"linear": {"penalty": 3}, "rbf": {"penalty": 0.001, "scaling": "rank"}}[scorer]
    found = chosen(errors, "scorer", "penalty", "scaling", "width")
    best["penalty"] = pytest.approx(best["penalty"], rel=0.01)
    assert found == START | best | {"scorer": scorer}


@pytest.mark.parametrize(
    ("linear", "kernel", "trials"),
    [(0.029, 0.01, 0), (0.031, 0.01, 2), (0.5, 1.2, 1), (0.5, 1.0, 2), (1.0, 1.2, 2)],
    ids=["separated", "nearly", "hopeless", "on a plateau", "neither learns"],
)
def test_the_kernel_is_searched_only_where_it_may_win(linear, kernel, trials):
    tried = set()

    def errors(settings):
        if settings["scorer"] == "linear":
            return linear
        tried.add(settings["scaling"])
        return kernel

    chosen(errors, "scorer", "scaling")
    assert len(tried) == trials


def test_a_new_width_has_the_penalty_searched_again():
    def errors(settings):
        width = np.log2(settings["width"])
        distance = 3 * abs(width - 1) + abs(np.log10(settings["penalty"]) + 2 + width)
        return distance + 9 * (settings["scorer"] == "linear")

    best = chosen(errors, "scorer", "penalty", "width")
    assert (best["penalty"], best["width"]) == (pytest.approx(1e-3, 0.01), 2)


@pytest.mark.parametrize(
    ("by_tilt", "tilt", "weight"),
    [
        ({False: 2, 3: 3.1}, False, 0.8),
        ({False: 4, 3: 2, 5: 3.1}, 3, 1),
        ({False: 2, 3: 2.9, 5: 3.1}, 3, 1),
        ({False: 2, 3: 2, 5: 2}, 5, 1),
    ],
)
def test_the_tilt_rises_or_else_the_novel_weight_falls_until_it_does_harm(by_tilt, tilt, weight):
    def errors(settings):
        harm = 2 * (settings["novel_weight"] < 0.8)
        # Each tilt differs from no contexts, and from a tilt of 3, by a standard error of 1.
        noise = {False: 0, 3: 1}.get(settings["contexts"], 2 if by_tilt[False] > 2 else 1)
        return by_tilt[settings["contexts"]] + harm + noise * NOISE

    best = chosen(errors, "novel_weight", "contexts")
    assert best == START | {"novel_weight": weight, "contexts": tilt}


@pytest.mark.parametrize(("edge", "penalty"), [(2, 1), (0.02, 0.01), (0, 1)])
def test_the_penalty_leaves_a_plateau_if_there_is_a_way_off(edge, penalty):
    def errors(settings):
        return FLAT * (1 if settings["penalty"] > edge else 0.4)

    setting = Setting("penalty", 1.0, Walk(2.0, plateau_factor=10))
    assert choose(errors, {"penalty": 1.0}, [setting], FLAT) == {"penalty": penalty}
