"""Pictures of one object on a plain, noisy ground, whose classes and boxes are known."""

import numpy as np
from PIL import Image

SIZE = 160, 120


def _pattern(name):
    rng = np.random.default_rng(len(name))
    colour = {"red": (230, 30, 30), "blue": (30, 60, 240), "green": (40, 220, 40)}[name]
    shades = np.kron(rng.uniform(0.45, 1, (8, 8)), np.ones((6, 6)))
    return shades[..., None] * colour


def picture(rng, *names):
    """Objects of 48 pixels a side; two lie in opposite halves."""
    pixels, boxes = rng.uniform(130, 190) + rng.normal(0, 2, (*SIZE[::-1], 3)), []
    for half, name in zip(rng.permutation(2), names, strict=False):
        x, y = int(80 * half + rng.integers(10, 22)), int(rng.integers(10, 62))
        pixels[y : y + 48, x : x + 48] = _pattern(name)
        boxes.append((x, y, x + 48, y + 48))
    return Image.fromarray(pixels.astype(np.uint8)), boxes
