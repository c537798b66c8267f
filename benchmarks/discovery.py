"""bMCL on photos, in its four uses, beside baselines. One configuration serves every set."""

import argparse
import itertools
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.cluster import KMeans
from sklearn.metrics import average_precision_score

from benchmarks.photos import SEEDS, PhotoSet, percent
from benchmarks.timing import machine, print_table
from mimljax import BMCL, metrics
from mimljax.vision import classic, saliency, windows
from mimljax.vision.objects import window_bags
from mimljax.vision.photos import read_photo

SETS = ("icoseg", "sival", "voc07")
FEATURES = ("dinov2", "classic")
CENTRED = np.array([0.15, 0.15, 0.85, 0.85])  # About half the photo.


def baseline(data, photos, seed):
    whole = np.array([photo.read("whole") for photo in photos], float)
    clusters = KMeans(len(data.classes), n_init=20, random_state=seed).fit_predict(whole)
    names, true_boxes = zip(*(data.truth[photo.name] for photo in photos), strict=True)
    scores = metrics.clustering_scores(names, clusters)
    if any(true_boxes):
        centred = [CENTRED * np.tile(photo.size, 2) for photo in photos]
        scores["corloc"] = metrics.corloc(true_boxes, centred)
    return scores


def repair(data, photos, seed):
    """Truth makes the start here, which is the point of the exercise."""
    rng, count = np.random.default_rng(seed), len(data.classes)
    truth = np.array([data.classes.index(data.truth[photo.name].name) for photo in photos])
    is_wrong = rng.permutation(len(truth)) < 0.3 * len(truth)
    start = (truth + is_wrong * rng.integers(1, count, len(truth))) % count
    model = BMCL(count, init=start, scaling="shared", random_state=seed)
    model.fit(window_bags(photos, "salient"), negatives=window_bags(photos, "background"))
    return metrics.clustering_scores(truth, model.labels_)


def classes():
    yield (
        "Set",
        "Features",
        "Accuracy",
        "NMI",
        "CorLoc",
        "k-means, whole photo",
        "Centred box",
        "From 30% wrong",
    )
    for data, features in itertools.product(map(PhotoSet.named, SETS), FEATURES):
        ours, photos = (
            data.runs(features=features),
            data.discover(0, features=features)[1].album.photos,
        )
        plain, repaired = (
            [run(data, photos, seed) for seed in SEEDS] for run in (baseline, repair)
        )
        cells = [(ours, "clustering_accuracy"), (ours, "nmi"), (ours, "corloc")]
        cells += [
            (plain, "clustering_accuracy"),
            (plain, "corloc"),
            (repaired, "clustering_accuracy"),
        ]
        yield data.name, features, *itertools.starmap(percent, cells)


def single_class():
    yield "Class", "CorLoc", "With the other classes as negatives", "Centred box"
    data = PhotoSet.named("voc07")
    for wanted in data.classes:
        with tempfile.TemporaryDirectory() as folder:
            names = {name for name, own in data.truth.items() if own.name == wanted}
            own = data.part(names, Path(folder, "own"))
            others = data.part(data.truth.keys() - names, Path(folder, "others"))
            plain = [baseline(own, own.discover(0)[1].album.photos, 0)]
            runs = own.runs(), own.runs(negatives=others.images), plain
            yield wanted, *(percent(run, "corloc") for run in runs)


def detection():
    yield "Set", "Class right", "CorLoc", "Boxes in a photo", "Photos of another set with a box"
    for data, other in zip(
        map(PhotoSet.named, SETS), map(PhotoSet.named, ("sival", "voc07", "sival")), strict=True
    ):
        runs = []
        for seed in SEEDS:
            names = np.random.default_rng(seed).permutation(sorted(data.truth)).tolist()
            with tempfile.TemporaryDirectory() as folder:
                seen, unseen = (data.part(names[i::2], Path(folder, str(i))) for i in (0, 1))
                model = seen.discover(seed)[0]
                found, false = model.detect(unseen.images), model.detect(other.images)
            alarms = len({own.image for own in false.objects}) / len(other.truth)
            boxes = len(found.objects) / len(unseen.truth)
            runs.append(found.scores(unseen.truth) | {"boxes": boxes, "alarms": alarms})
        boxes = f"{np.mean([run['boxes'] for run in runs]):.2f}"
        yield (
            data.name,
            percent(runs, "clustering_accuracy"),
            percent(runs, "corloc"),
            boxes,
            percent(runs, "alarms"),
        )


def single_photo_maps(path):
    segments = classic.segment(read_photo(path)[0])
    boxes = windows.candidates(classic.GRID, classic.LARGEST_WINDOW)
    composed = saliency.window_map(boxes, saliency.composition(segments, boxes), classic.GRID)
    return composed, saliency.stretched(saliency.region_contrast(segments))[segments.of_pixel]


def co_saliency():
    yield "Map", "Average precision", "Mean absolute error"
    data = PhotoSet.named("icoseg")
    single = {name: single_photo_maps(data.images / name) for name in data.truth}
    maps = {
        title: {name: both[i] for name, both in single.items()}
        for i, title in enumerate(["Composition", "Region contrast"])
    }
    for features in FEATURES:
        model, found = data.discover(0, features=features)
        maps[f"Co-saliency, {features}"] = {
            name: np.asarray(own) / 255 for name, own in model.co_saliency(found)
        }
    for title, own in maps.items():
        scores = []
        for name, values in own.items():
            mask = Image.open(data.images.parent / "masks" / f"{Path(name).stem}.png").convert("L")
            picture = Image.fromarray(values.astype(np.float32))
            guess = np.ravel(picture.resize(mask.size, Image.Resampling.BILINEAR))[::7]
            inside = np.ravel(mask)[::7] > np.max(mask) / 2
            scores.append((average_precision_score(inside, guess), np.abs(guess - inside).mean()))
        yield title, *(f"{value:.3f}" for value in np.mean(scores, 0))


def main():
    parts = {part.__name__: part for part in (classes, single_class, detection, co_saliency)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    print(machine())
    for name in parser.parse_args().parts:
        print_table(parts[name]())


if __name__ == "__main__":
    main()
