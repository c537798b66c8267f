"""Bags of DINOv2 patch embeddings from iCoseg, whose masks give the instance truth.

There is a fold for each of the five classes, which is its positive one. Each fold splits the photos
in half anew, so no photo is in both training and test. Running this file fills the cache.
"""

from typing import NamedTuple

import numpy as np
from PIL import Image
from sklearn.model_selection import train_test_split

from benchmarks.exchange import Fold, Part
from benchmarks.photos import PhotoSet
from mimljax.storage import atomic_write, user_cache
from mimljax.vision import dinov2

GRID = 32
BAG_SIZE = GRID * GRID
CACHE = user_cache() / "benchmarks" / f"icoseg-dinov2-small-{GRID}.npz"
TRAINING_SLIDES, TEST_SLIDES = 60, 100
BACKGROUND_PHOTOS = 8
OBJECT_PATCHES = 50
FEWEST_POSITIVES, MOST_POSITIVES = 5, 20
LARGE_SLIDES, LARGE_SIZE, LARGE_FEATURES = 300, 2000, 1024


class Patches(NamedTuple):
    tokens: np.ndarray
    """`[photos, patches, 384]`."""
    cover: np.ndarray
    """The share of each patch that lies under the mask, `[photos, patches]`."""
    classes: np.ndarray
    """`[photos]`."""

    @property
    def instances(self) -> np.ndarray:
        return self.tokens.reshape(-1, self.tokens.shape[2])

    @property
    def is_object(self) -> np.ndarray:
        return self.cover > 0.5

    @property
    def rows(self) -> np.ndarray:
        """Each patch's row in `instances`."""
        return np.arange(self.cover.size).reshape(self.cover.shape)


def embed() -> Patches:
    photos = PhotoSet.named("icoseg")
    network = dinov2.load(dinov2.find_files(None), GRID)
    side = dinov2.picture_side(network)
    tokens, cover, classes = [], [], []
    for name in sorted(photos.truth):
        with Image.open(photos.images / name) as photo:
            pixels = np.asarray(photo.convert("RGB").resize((side, side)))
        with Image.open((photos.images.parent / "masks" / name).with_suffix(".png")) as mask:
            shares = mask.convert("L").resize((GRID, GRID), Image.Resampling.BOX)
        tokens.append(np.asarray(dinov2.encode(network, pixels).tokens))
        cover.append(np.asarray(shares).ravel() / 255)
        classes.append(photos.truth[name].name)
    return Patches(np.stack(tokens), np.stack(cover), np.array(classes))


def load() -> Patches:
    if not CACHE.exists():
        patches = embed()
        CACHE.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(CACHE) as stream:
            np.savez(stream, **patches._asdict())
    with np.load(CACHE) as stored:
        return Patches(**stored)


def _halves(patches: Patches):
    """For each class: which photos show it, and the numbers of the training and test photos."""
    photos = np.arange(len(patches.classes))
    for seed, name in enumerate(np.unique(patches.classes)):
        halves = train_test_split(
            photos, test_size=0.5, stratify=patches.classes, random_state=seed
        )
        yield patches.classes == name, *halves


def _fold(patches: Patches, shows: np.ndarray, train: Part, test: Part) -> Fold:
    return Fold(train, test, (patches.is_object & shows[:, None]).ravel()[test.rows])


def photo_folds(patches: Patches) -> list[Fold]:
    """A bag is a photo. Each class has a sky of its own, which gives the bag's label away."""
    return [
        _fold(patches, shows, *(Part.of(patches.rows[half], shows[half]) for half in halves))
        for shows, *halves in _halves(patches)
    ]


def _slides(patches: Patches, shows, photos, count: int, size: int, rng) -> Part:
    rows, is_object = patches.rows, patches.is_object
    sources = photos[shows[photos] & (is_object[photos].sum(1) >= FEWEST_POSITIVES)]
    others = photos[~shows[photos]]
    other_objects = rows[others][is_object[others]]
    bags, labels = [], np.arange(count) % 2
    for label in labels:
        source = rng.choice(sources)
        wanted = label * rng.integers(FEWEST_POSITIVES, MOST_POSITIVES + 1)
        positives = rng.permutation(rows[source][is_object[source]])[:wanted]
        decoys = rng.choice(other_objects, OBJECT_PATCHES - len(positives), replace=False)
        scenes = rng.choice(photos, BACKGROUND_PHOTOS, replace=False)
        # A patch on an object's edge would put some of the object in a negative bag.
        clear = rows[scenes][patches.cover[scenes] == 0]
        background = rng.choice(clear, size - OBJECT_PATCHES, replace=False)
        bags.append(rng.permutation(np.concatenate([positives, decoys, background])))
    return Part.of(bags, labels)


def slide_folds(patches: Patches, count: int = TRAINING_SLIDES, size: int = BAG_SIZE) -> list[Fold]:
    """A bag mixes photos, so that only its few positive patches tell its label, as on a slide.

    Whatever its label, a bag has background from photos of any class, and the same number of
    object patches. In a positive bag, a few of those come from one photo of the positive class.
    """
    rng = np.random.default_rng(0)
    return [
        _fold(
            patches,
            shows,
            _slides(patches, shows, train, count, size, rng),
            _slides(patches, shows, test, TEST_SLIDES, size, rng),
        )
        for shows, train, test in _halves(patches)
    ]


def large_slides(patches: Patches) -> tuple[np.ndarray, list[Fold]]:
    """As many and as large as a study's. A fixed random layer widens the embeddings."""
    layer = np.random.default_rng(0).standard_normal((patches.tokens.shape[2], LARGE_FEATURES))
    instances = np.maximum(patches.instances @ layer.astype(np.float32), 0)
    return instances, slide_folds(patches, LARGE_SLIDES, LARGE_SIZE)


if __name__ == "__main__":
    print(f"{load().tokens.shape} in {CACHE}")
