"""The page of photos by class, with their boxes or keypoints drawn."""

import base64
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from mimljax.templates import fill
from mimljax.vision.album import Photo
from mimljax.vision.findings import Findings, Found

_MOST_IN_A_SECTION = 200


def _card(photo: Photo, objects: Sequence[Found]) -> dict[str, Any]:
    return {
        "name": photo.name,
        "size": photo.size,
        "data": base64.b64encode(photo.read("preview").tobytes()).decode(),
        "boxes": [found.box for found in objects if found.box is not None],
        "points": [
            point
            for found in objects
            if found.keypoints is not None
            for point in (found.keypoints * photo.size).round(1).tolist()
        ],
        "scores": ", ".join(f"{found.score:.2f}" for found in objects if found.score is not None),
    }


def render(
    findings: Findings, title: str, scores: Mapping[str, float], notices: Sequence[str]
) -> str:
    photos = {photo.name: photo for photo in sorted(findings.album.photos)}
    groups: dict[str, dict[str, list[Found]]] = defaultdict(lambda: defaultdict(list))
    for found in sorted(findings.objects, key=lambda found: (found.cluster, -(found.score or 0))):
        groups[f"Class {found.cluster}"][found.image].append(found)
    for name in sorted(photos.keys() - {found.image for found in findings.objects}):
        groups["Nothing found"][name] = []
    sections = [
        (
            heading,
            len(members),
            [_card(photos[name], members[name]) for name in list(members)[:_MOST_IN_A_SECTION]],
        )
        for heading, members in groups.items()
    ]
    return fill(
        "report/gallery.html",
        title=title,
        summary=f"{len(photos):,} photos, {len(findings.objects):,} objects.",
        notices=notices,
        scores=scores,
        sections=sections,
        skipped=findings.album.skipped,
    )
