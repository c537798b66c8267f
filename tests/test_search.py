"""The search's rules, on made-up errors and the real settings."""

import numpy as np
import pytest

from mimljax.learning.architectures import BuiltIn
from mimljax.learning.search import choose, starting_point
from mimljax.likelihood.models import LabelSet
from tests.planted import birds

BAGS = birds()
SPACE = BuiltIn(8, (), False, 0).search_space(np.full(10, 5))
SPACE += LabelSet().search_space(BAGS, np.ones(len(BAGS)))
START = {"penalty": 0.01, "width": 1, "scaling": "standard", "contexts": False, "novel_weight": 0.9}


def chosen(errors, *names):
    free = starting_point(SPACE, {})[1]
    return choose(errors, START, [setting for setting in free if setting.name in names])


@pytest.mark.parametrize(
    ("given", "free", "changes"),
    [
        ({}, "scaling penalty width contexts novel_weight", {}),
        ({"width": 2, "scaling": "rank"}, "penalty contexts novel_weight", {}),
        ({"novel_weight": 0.5}, "scaling penalty width", {}),
        ({"contexts": False}, "scaling penalty width novel_weight", {}),
        ({"contexts": 0.0}, "scaling penalty width", {"novel_weight": 1}),
        ({"contexts": 2, "novel_weight": 0.5}, "scaling penalty width", {}),
    ],
)
def test_what_is_given_decides_what_is_searched(given, free, changes):
    start, settings = starting_point(SPACE, given)
    assert [setting.name for setting in settings] == free.split()
    assert start == START | given | changes


def test_the_search_finds_the_best_settings_and_the_lowest_harmless_weight():
    noise = np.random.default_rng(0).normal(size=100)

    def errors(settings):
        weight = settings["novel_weight"]
        distance = abs(np.log10(settings["penalty"]) + 3) + abs(np.log2(settings["width"]) - 2)
        harm = {1.0: 0, 0.9: 0.001, 0.8: 0.002}.get(weight, 1) + (settings["scaling"] != "rank")
        return 1 + distance + harm + (noise - noise.mean()) * weight

    best = {
        "penalty": pytest.approx(1e-3, 1e-4),
        "width": 4,
        "scaling": "rank",
        "novel_weight": 0.8,
    }
    assert chosen(errors, *best) == START | best
    assert chosen(errors, "width") == START | {"width": 4}
    assert chosen(lambda settings: 1e-5 * errors(settings), "penalty") == START


def test_a_new_width_has_the_penalty_searched_again():
    def errors(settings):
        width = np.log2(settings["width"])
        return np.array([1 + 3 * abs(width - 1) + abs(np.log10(settings["penalty"]) + 2 + width)])

    best = chosen(errors, "penalty", "width")
    assert (best["penalty"], best["width"]) == (pytest.approx(1e-3, 1e-4), 2)


@pytest.mark.parametrize(
    ("by_tilt", "weight", "tilt"),
    [
        ({False: 1, 1: 2}, 0.9, False),
        ({False: 2, 1: 1, 3: 1.1}, 1, 3),
        ({False: 1.3, 1: 1, 3: 1.1}, 1, 1),
    ],
)
def test_contexts_stay_off_or_take_the_strong_tilt_if_it_keeps_most_of_the_gain(
    by_tilt, weight, tilt
):
    def errors(settings):
        return np.full(9, by_tilt[settings["contexts"]] + abs(settings["novel_weight"] - 0.9))

    best = chosen(errors, "novel_weight", "contexts")
    assert best == START | {"novel_weight": weight, "contexts": tilt}
