"""The report on a classifier's predictions."""

import base64
import io
import itertools
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from mimljax import plots
from mimljax.bags import Bags
from mimljax.bags.evidence import blanked, has_evidence
from mimljax.estimators.novel_groups import NovelGroups
from mimljax.metrics import SCORE_NAMES
from mimljax.model.predictions import Predictions, detected_columns, with_verdicts
from mimljax.report.cautions import cautions
from mimljax.report.heat_maps import heat_maps
from mimljax.report.spectrograms import spectrograms
from mimljax.results.scores import class_results, score_table
from mimljax.review.candidates import Candidates
from mimljax.templates import fill

_LISTED = 20
_MOST_STRIPS = 2000
_MOST_BLOCKS = 50_000
_LONGEST_STRIP = 300
_CARRIED_SHOWN = 4
_DPI = 144


def _joined(names: Iterable[Any]) -> str:
    return "; ".join(sorted(map(str, names)))


def _given(bags: Bags, bag: int) -> str:
    listed, unknown = (
        _joined(itertools.compress(bags.class_names, flags[bag]))
        for flags in (bags.require_labels(), bags.unknown)
    )
    if not unknown:
        return listed
    return "(unknown)" if bags.unknown[bag].all() else f"{listed} (unknown: {unknown})".lstrip()


def _left_out(bags: Bags) -> str:
    counts = {
        "Unknown labels": 0 if bags.labels is None else bags.unknown.sum(),
        "Known instances": bags.is_known.sum(),
        "Bags with no verdict": np.sum(~has_evidence(bags)),
    }
    return "".join(
        f" {what} ({count:,}) are not scored." for what, count in counts.items() if count
    )


def _embedded(figure: Figure) -> dict[str, Any]:
    picture = io.BytesIO()
    with warnings.catch_warnings():
        # The font may lack a name's letters, but the page's tables show the name in full.
        warnings.filterwarnings("ignore", "Glyph")
        figure.savefig(picture, format="png", dpi=_DPI)
    return {
        "data": base64.b64encode(picture.getvalue()).decode(),
        "width": round(figure.get_figwidth() * 90),
    }


def _figures(predictions: Predictions, histories: Sequence[np.ndarray]) -> dict[str, Figure]:
    predictions = with_verdicts(predictions)
    figures = {"learning": plots.learning_curve(*histories)}
    if predictions.bags.labels is not None:
        has_class = predictions.given_labels()[:, detected_columns(predictions)].any()
        figures |= {"classes": plots.precision_recall(predictions)} if has_class else {}
    if predictions.novelty is not None and len(predictions.novelty):
        figures["novelty"] = plots.novelty_histogram(predictions)
    if any(kind.any() for kind in predictions.truly_known_and_novel()):
        figures["confusion"] = plots.confusion_matrix(predictions)
    if plots.roc_curves(predictions):
        figures["roc"] = plots.roc(predictions)
    return figures


def _doubtful_bags(predictions: Predictions) -> list[tuple[Any, ...]]:
    if predictions.log_likelihoods is None:
        return []
    bags = predictions.bags
    given = predictions.bags.label_sets
    rows = []
    checked = predictions.checked_labels()
    order = np.argsort(predictions.log_likelihoods, kind="stable")
    is_doubtful = checked.any(1) & (predictions.log_likelihoods < np.log(0.5))
    for bag in order[is_doubtful[order]][:_LISTED]:
        found = set(
            itertools.compress(predictions.classes, predictions.bag_labels[bag] & checked[bag])
        )
        differences = _joined(found - given[bag]), _joined(given[bag] - found)
        rows.append(
            (bags.ids[bag], _given(bags, bag), *differences, predictions.log_likelihoods[bag])
        )
    return rows


def _highest(predictions: Predictions, scores: np.ndarray | None) -> list[tuple[Any, ...]]:
    if scores is None:
        return []
    bags = predictions.bags
    owner = predictions.bags.bag_of_instance
    labels, _ = predictions.instance_labels()
    return [
        (
            bags.ids[owner[row]],
            row - bags.offsets[owner[row]],
            scores[row],
            labels[row],
            *(values[row] for values in list(bags.columns.values())[:_CARRIED_SHOWN]),
        )
        for row in np.argsort(-scores, kind="stable")[:_LISTED]
        if not np.isnan(scores[row])
    ]


def _is_background(predictions: Predictions, candidates: Candidates) -> np.ndarray:
    if candidates.background is None or predictions.novelty is None:
        return np.zeros(len(predictions.probabilities), bool)
    return (candidates.background.salience <= 1) & (predictions.novelty > 0.5)


def _groups(bags: Bags, groups: NovelGroups | None) -> list[tuple[Any, ...]]:
    if groups is None:
        return []
    owner = bags.bag_of_instance
    carried = list(bags.columns)[:_CARRIED_SHOWN]
    start_of = dict(zip(bags.ids, bags.offsets, strict=False))
    of_instance = np.concatenate(groups.groups)

    def example(bag: str, position: int) -> str:
        details = ", ".join(
            f"{name} {bags.columns[name][start_of[bag] + position]}" for name in carried
        )
        return f"{bag} #{position}" + (f" ({details})" if details else "")

    return [
        (
            number + 1,
            np.count_nonzero(of_instance == number),
            len(set(owner[of_instance == number])),
            "; ".join(example(*place) for place in examples),
        )
        for number, examples in enumerate(groups.examples)
    ]


def _strips(predictions: Predictions) -> dict[str, Any]:
    bags = predictions.bags
    labels, probabilities = predictions.instance_labels()
    colours = plots.class_colours(predictions.classes)
    number = {name: index for index, name in enumerate(colours)}
    count = min(
        _MOST_STRIPS,
        int(
            np.searchsorted(np.minimum(bags.sizes, _LONGEST_STRIP).cumsum(), _MOST_BLOCKS, "right")
        ),
    )
    strips = [
        {
            "bag": bags.ids[bag],
            "given": "" if bags.labels is None else _given(bags, bag),
            "blocks": [
                (number[labels[row]], labels[row], probabilities[row])
                for row in range(bags.offsets[bag], bags.offsets[bag + 1])[:_LONGEST_STRIP]
            ],
            "more": max(int(size) - _LONGEST_STRIP, 0),
        }
        for bag, size in enumerate(bags.sizes[:count])
    ]
    return {"strips": strips, "colours": colours, "used": set(labels), "bag_count": len(bags)}


def render(
    predictions: Predictions,
    histories: Sequence[np.ndarray],
    candidates: Candidates,
    *,
    title: str,
    caveat: str,
    notices: Sequence[str] = (),
) -> str:
    bags = predictions.bags
    scores = score_table(predictions)
    unfamiliarity = predictions.unfamiliarity
    results = class_results(predictions)
    is_background = _is_background(predictions, candidates)
    novelty = predictions.novelty
    plural = "es" if len(predictions.classes) > 1 else ""
    return fill(
        "report/page.html",
        title=title,
        summary=f"{len(bags):,} bags, {len(bags.instances):,} instances, "
        f"{len(predictions.classes):,} class{plural}. "
        f"{caveat}{_left_out(bags)}",
        cautions=cautions(predictions, bool(scores), is_background),
        notices=notices,
        scores={SCORE_NAMES[name]: value for name, value in scores.items()},
        has_labels=bags.labels is not None,
        has_folds=predictions.folds is not None,
        has_thresholds=predictions.thresholds is not None,
        figures={
            name: _embedded(figure) for name, figure in _figures(predictions, histories).items()
        },
        classes=results,
        counts=[(row.name, row.predicted, row.threshold, row.instances) for row in results],
        doubtful=_doubtful_bags(predictions),
        carried=list(bags.columns)[:_CARRIED_SHOWN],
        most_novel=_highest(
            predictions, None if novelty is None else blanked(novelty, ~is_background)
        ),
        n_background=int(is_background.sum()),
        groups=_groups(bags, candidates.groups),
        least_familiar=_highest(predictions, unfamiliarity),
        unfamiliar=None if unfamiliarity is None else int(np.sum(unfamiliarity > 1)),
        instance_count=len(bags.instances),
        heat=heat_maps(predictions),
        sound=spectrograms(predictions),
        **_strips(predictions),
    )
