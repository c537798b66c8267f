"""`ObjectDiscovery`: a folder of photos in; classes, boxes and detectors out."""

import warnings
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from scipy.special import logit
from sklearn.exceptions import NotFittedError

from mimljax.arguments import check_choice, check_number
from mimljax.bags import Bags
from mimljax.discovery import links
from mimljax.discovery.bamic import BAMIC
from mimljax.discovery.bmcl import BMCL, SD
from mimljax.discovery.clusterer import BagClusterer
from mimljax.discovery.m3ic import M3IC
from mimljax.discovery.saving import SavedEstimator
from mimljax.progress import Progress, between, ignore_progress
from mimljax.storage import StrPath
from mimljax.vision import keypoints, maps
from mimljax.vision.album import Album, Photo, PhotoWarning
from mimljax.vision.classic import Classic
from mimljax.vision.findings import Findings, Found
from mimljax.vision.scenes import Extractor
from mimljax.vision.tokens import Dinov2

CLUSTERERS: dict[str, type[BagClusterer]] = {"bmcl": BMCL, "sd": SD, "bamic": BAMIC, "m3ic": M3IC}
MOST_UNSL_PHOTOS = 1000


def window_bags(photos: Sequence[Photo], *fields: str) -> Bags:
    """A bag for each photo, of its `"salient"` windows, its `"background"` ones, or both."""
    return Bags.from_list(
        np.concatenate([photo.read(field) for field in fields]) for photo in photos
    )


class ObjectDiscovery(SavedEstimator):
    """Finds the classes of object in a folder of photos, each of which shows one, without labels.

    With bMCL, a photo's most salient windows are a positive bag, and some of the least salient a
    negative one. `mimljax.BMCL` learns a detector for each class from those bags. The box comes
    from a map: the detector's response on each patch, times the root of its saliency.

    Args:
        n_clusters: The number of classes. 1 localises a single class.
        method: `"bmcl"` gives boxes, co-saliency and detectors. `"sd"` gives the most salient
            window, `"unsl"` keypoints, and `"bamic"` and `"m3ic"` only the classes.
        features: `"dinov2"`, or `"classic"`, which needs no download. UnSL uses neither.
        scorer: bMCL's detectors: `"linear"` or `"boosted"`.
        weights: A folder with DINOv2's files; by default they come from the Hugging Face hub.
        cache: The folder where features are kept; by default in the user's cache folder.
        random_state: Seeds the clustering.

    Examples:
        >>> import tempfile
        >>> from PIL import Image
        >>> import mimljax
        >>> with tempfile.TemporaryDirectory() as photos, tempfile.TemporaryDirectory() as cache:
        ...     for number, colour in enumerate(["red", "red", "red", "blue", "blue"]):
        ...         photo = Image.new("RGB", (96, 96), "grey")
        ...         photo.paste(colour, (10 + 8 * number, 30, 42 + 8 * number, 62))
        ...         photo.save(f"{photos}/{number}.png")
        ...     model = mimljax.vision.ObjectDiscovery(2, features="classic", cache=cache)
        ...     findings = model.discover(photos)
        ...     maps = dict(model.co_saliency(findings))
        ...     detections = model.detect(photos).objects  # Usually a folder of new photos.
        >>> [found.cluster for found in findings.objects]
        [0, 0, 0, 1, 1]
        >>> bool(mimljax.metrics.iou(findings.objects[0].box, (10, 30, 42, 62))[0] > 0.7)
        True
        >>> maps["0.png"].size, len(detections)
        ((96, 96), 5)

    References:
        Zhu, Wu, Wei, Chang and Tu, *Unsupervised object class discovery via saliency-guided
        multiple class learning*, CVPR 2012.

        For UnSL: Kim, Faloutsos and Hebert, CVPR 2008. For DINOv2: Oquab et al., 2023.
    """

    _clusterer: BagClusterer | None
    _calibration: maps.Calibration | None

    def __init__(
        self,
        n_clusters: int = 2,
        *,
        method: str = "bmcl",
        features: str = "dinov2",
        scorer: str = "linear",
        weights: StrPath | None = None,
        cache: StrPath | None = None,
        random_state: Any = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.method = method
        self.features = features
        self.scorer = scorer
        self.weights = weights
        self.cache = cache
        self.random_state = random_state

    def _extractor(self) -> Extractor:
        if self.method == "unsl":
            return keypoints.Keypoints()
        return Classic() if self.features == "classic" else Dinov2(self.weights)

    def _check_settings(self, has_negatives: bool) -> None:
        check_number("n_clusters", self.n_clusters, 1 + (self.method == "m3ic"), whole=True)
        check_choice("method", self.method, [*CLUSTERERS, "unsl"])
        check_choice("features", self.features, ["dinov2", "classic"])
        check_choice("scorer", self.scorer, ["linear", "boosted"])
        if self.method != "bmcl" and (has_negatives or self.scorer != "linear"):
            raise ValueError(
                f"The method {self.method} has no use for negatives or a scorer. Leave them out."
            )

    def _check_count(self, album: Album, count: int, what: str) -> None:
        if count < self.n_clusters:
            raise ValueError(
                f"{album.folder}: {self.n_clusters} classes need at least as many photos, but it "
                f"holds {count} {what}. Ask for fewer classes, or add photos."
            )

    def _announce_matching(self, album: Album) -> None:
        count = len(album.files)
        cost = (
            f"UnSL matches every pair of photos: {count * (count - 1) // 2:,} pairs for {count:,}"
        )
        if count > MOST_UNSL_PHOTOS:
            raise ValueError(
                f"{album.folder}: {cost}, and it stops at {MOST_UNSL_PHOTOS:,} photos. "
                "Give it fewer, or use the method bmcl."
            )
        warnings.warn(
            f"{cost}. Its limit is {MOST_UNSL_PHOTOS:,} photos.", PhotoWarning, stacklevel=3
        )

    def discover(
        self,
        folder: StrPath,
        *,
        negatives: StrPath | None = None,
        leave_out: Collection[StrPath] = (),
        progress: Progress = ignore_progress,
    ) -> Findings:
        """Learn the classes, and give each photo one of them and a box.

        Args:
            folder: The photos, in subfolders too. Other files are skipped, with a warning.
            negatives: A folder of photos that show none of the classes; for bMCL only.
            leave_out: The paths of subfolders to pass over.
            progress: Called with the fraction of the work done and what is under way.

        Returns:
            `Findings` with one `Found` for each photo. Only `"bmcl"` and `"sd"` give boxes.

        Raises:
            ValueError: If there are fewer photos than classes, or more than 1,000 for UnSL.
        """
        self._fitted = False
        self._check_settings(negatives is not None)
        folders = [Path(path) for path in (folder, negatives) if path is not None]
        if len({path.resolve() for path in folders}) < len(folders):
            raise ValueError(f"{folder}: the negatives must be other photos. Give another folder.")
        album, *lacking = (
            Album(path, self.cache, [*folders, *map(Path, leave_out)]) for path in folders
        )
        self._check_count(album, len(album.files), "files")
        if self.method == "unsl":
            self._announce_matching(album)
        extractor = self._extractor()
        self._signature = extractor.signature
        self._clusterer = None
        self._calibration = None
        fraction = 0.8 / len(folders)
        for number, part in enumerate([album, *lacking]):
            part.extract(extractor, between(progress, number * fraction, (number + 1) * fraction))
        self._check_count(album, len(album.photos), "that can be read")

        progress(0.8, "Finding the classes")
        if self.method == "unsl":
            objects = self._by_keypoints(album.photos, between(progress, 0.8, 1))
        else:
            objects = self._by_windows(
                album.photos, [photo for part in lacking for photo in part.photos]
            )
        self._fitted = True
        return Findings(sorted(objects, key=lambda found: found.image), album)

    def _by_keypoints(self, photos: list[Photo], progress: Progress) -> list[Found]:
        frames = [photo.read("frames") for photo in photos]
        graph = keypoints.link(frames, [photo.read("descriptors") for photo in photos], progress)
        owner = np.repeat(np.arange(len(photos)), [len(in_photo) for in_photo in frames])
        clusters = links.cluster(
            links.affinity(graph, owner, len(photos)), self.n_clusters, self._seed()
        )
        chosen = links.on_objects(graph, owner, clusters)
        return [
            Found(photo.name, int(clusters[i]), keypoints=frames[i][chosen[owner == i], :2])
            for i, photo in enumerate(photos)
        ]

    def _by_windows(self, photos: list[Photo], lacking: list[Photo]) -> list[Found]:
        clusterer = CLUSTERERS[self.method](
            self.n_clusters, scaling="shared", random_state=self.random_state
        )
        self._clusterer = clusterer
        bags = window_bags(photos, "salient")
        if not isinstance(clusterer, BMCL):
            windows = [
                maps.in_pixels(photo.read("most_salient_window"), photo.size) for photo in photos
            ]
            return [
                Found(photo.name, int(cluster), window if self.method == "sd" else None)
                for photo, cluster, window in zip(
                    photos, clusterer.fit_predict(bags), windows, strict=True
                )
            ]
        negatives = [
            *window_bags(photos, "background"),
            *window_bags(lacking, "salient", "background"),
        ]
        clusters = clusterer.set_params(scorer=self.scorer).fit_predict(bags, negatives=negatives)
        pairs = list(zip(photos, clusters.tolist(), strict=True))
        levels = [maps.Calibration.levels(self._logits(photo)[..., k]) for photo, k in pairs]
        self._calibration = maps.Calibration.learn(np.array(levels), clusters, self.n_clusters)
        objects = []
        for photo, k in pairs:
            regions = maps.regions(self._responses(photo)[..., [k]], photo.read("saliency"))
            box, (score,) = regions[0]
            objects.append(Found(photo.name, k, maps.in_pixels(box, photo.size), float(score)))
        return objects

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError("This ObjectDiscovery has no classes yet. Call discover first.")

    def _logits(self, photo: Photo) -> np.ndarray:
        patches = photo.read("patches")
        assert isinstance(self._clusterer, BMCL)
        (probabilities,) = self._clusterer.predict_instance_proba(
            [patches.reshape(-1, patches.shape[2])]
        )
        return logit(probabilities.clip(1e-300, 1 - 1e-15)).reshape(*patches.shape[:2], -1)

    def _responses(self, photo: Photo) -> np.ndarray:
        assert self._calibration is not None
        return self._calibration.response(self._logits(photo))

    def detect(
        self,
        folder: StrPath,
        *,
        threshold: float = 0.7,
        leave_out: Collection[StrPath] = (),
        progress: Progress = ignore_progress,
    ) -> Findings:
        """Run the detectors on other photos.

        Args:
            folder: The photos, in subfolders too.
            threshold: The lowest score to report. A score is 0 on background and about 1 on a
                typical object of the class. It is not a probability.
            leave_out: The paths of subfolders to pass over.
            progress: Called with the fraction of the work done and what is under way.

        Returns:
            `Findings` with every object whose score reaches `threshold`. A photo may have none,
            one or several.

        Raises:
            ValueError: If the method is not bMCL, or the features are not those of `discover`.
        """
        require_detectors(self)
        check_number("threshold", threshold, 0)
        album = Album(folder, self.cache, list(map(Path, leave_out)))
        extractor = self._extractor()
        if extractor.signature != self._signature:
            raise ValueError(
                f"The detectors were learned on the features {self._signature}, but these are "
                f"{extractor.signature}. Give the same --weights, or discover the classes again."
            )
        album.extract(extractor, progress)
        objects = [
            Found(
                photo.name,
                int(scores.argmax()),
                maps.in_pixels(box, photo.size),
                float(scores.max()),
            )
            for photo in sorted(album.photos)
            for box, scores in maps.regions(self._responses(photo), photo.read("saliency"))
            if scores.max() >= threshold
        ]
        return Findings(objects, album)

    def co_saliency(self, findings: Findings) -> Iterator[tuple[str, Image.Image]]:
        """A grey map of what each photo shares with its class.

        Args:
            findings: From this model's `discover` or `detect`. Their features must still be in
                the cache.

        Yields:
            For each photo that has an object, its name and the map for its first object's class.
            The map is a Pillow image of the photo's size, or shrunk to 1,024 pixels a side.

        Raises:
            ValueError: If the method is not bMCL.
        """
        require_detectors(self)
        clusters = {found.image: found.cluster for found in reversed(findings.objects)}
        for photo in findings.album.photos:
            if photo.name in clusters:
                response = self._responses(photo)[..., clusters[photo.name]]
                values = maps.object_map(response, photo.read("saliency"))
                yield photo.name, maps.as_picture(values, photo.preview(), photo.size)

    def _saved_arguments(self) -> dict[str, Any]:
        return super()._saved_arguments() | {"weights": None, "cache": None}

    def _content(self) -> dict[str, Any]:
        self._require_fitted()
        return {
            "features": self._signature,
            "clusterer": None if self._clusterer is None else self._clusterer._record(),
            "calibration": None if self._calibration is None else self._calibration._asdict(),
        }

    def _restore_content(self, content: dict[str, Any]) -> None:
        self._signature, clusterer, calibration = (
            content[key] for key in ("features", "clusterer", "calibration")
        )
        self._clusterer = clusterer and CLUSTERERS[self.method]._restore(clusterer)
        self._calibration = calibration and maps.Calibration(**calibration)


def require_detectors(model: ObjectDiscovery) -> None:
    model._require_fitted()
    if model._calibration is None:
        raise ValueError(
            f"The method {model.method} learns no detectors. Discover with the method bmcl."
        )
