"""The files in a folder, and each photo as it is displayed."""

import os
import sys
from collections.abc import Collection
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image, ImageFile, ImageOps, TiffImagePlugin, UnidentifiedImageError

OWN_OUTPUT = ("objects.csv", "gallery.html")
_WORKING_SIDE = 640
# Pillow reads more formats, but some of them by running other programs.
_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP", "GIF", "PPM", "AVIF", "JPEG2000")
_ORIENTATION = 0x0112
_TURNED = (5, 6, 7, 8)
_BITS = 0x0102
_PHOTOMETRIC = 0x0106
_WHITE_IS_ZERO = 0
# A scientific camera fills only some of its 16 bits. Greater values are taken to use them all.
_PARTLY_FILLED = 2**14
# Pillow opens 16-bit white-is-zero only if it is little-endian.
TiffImagePlugin.OPEN_INFO.setdefault((b"MM", _WHITE_IS_ZERO, (1,), 1, (16,), ()), ("I;16B",) * 2)


class Unreadable(Exception):
    """Says why a file is skipped."""


def list_files(folder: Path, leave_out: Collection[Path] = ()) -> list[Path]:
    """The files in the folder and its subfolders, except hidden ones and earlier runs' results."""
    if not folder.is_dir():
        raise ValueError(f"{folder}: there is no such folder. Give a folder of photos.")
    visited = {path.resolve() for path in leave_out}
    files = []

    def unlisted(error: OSError) -> None:
        files.append(Path(error.filename))

    for place, folders, names in os.walk(folder, onerror=unlisted, followlinks=True):
        here = Path(place)
        if here != folder and (here.resolve() in visited or set(OWN_OUTPUT) <= set(names)):
            folders.clear()
            continue
        visited.add(here.resolve())
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        files += [here / name for name in names if not name.startswith(".")]
    return sorted(files)


def _open(file: IO[bytes]) -> ImageFile.ImageFile:
    Image.init()
    return Image.open(file, formats=[name for name in _FORMATS if name in Image.OPEN])


def _eight_bit(values: np.ndarray) -> np.ndarray:
    """Values scaled to 0 to 255. Pillow's conversion would clip 16-bit greys to white.

    Floats have no standard range, so their largest value becomes white.
    """
    is_float = values.dtype.kind == "f"
    values = np.nan_to_num(values.astype(np.float32), copy=False, posinf=0, neginf=0)
    peak = values.max()
    white = 65535 if not is_float and peak > _PARTLY_FILLED else peak or 1
    return np.rint(values / max(white, peak) * 255).clip(0).astype(np.uint8)


def _one_byte(file: IO[bytes], low: bool) -> Image.Image:
    """The high or the low byte of 16-bit colour, upright.

    Pillow keeps only the high byte, so it gives the low one when told the opposite byte order.
    """
    picture: Any = _open(file)
    is_png = picture.format == "PNG"
    for number, tile in enumerate(picture.tile):
        bands, _, order = (tile.args if is_png else tile.args[0]).partition(";16")
        # libtiff gives the machine's order. For separate planes, Pillow leaves the depth out.
        is_little = (
            sys.byteorder == "little"
            if order == "N"
            else not is_png and picture.tag_v2.prefix == b"II"
        )
        layout = f"{bands};16{'L' if is_little != low else 'B'}"
        if layout == "LA;16L":  # Pillow has no such raw mode, so read all four bytes.
            picture.tile = [tile._replace(args="RGBA")]
            _, grey, _, alpha = ImageOps.exif_transpose(picture).split()
            return Image.merge("RGBA", (grey, grey, grey, alpha))
        picture.tile[number] = tile._replace(args=layout if is_png else (layout, *tile.args[1:]))
    ImageOps.exif_transpose(picture, in_place=True)
    return picture


def _deep_colour(file: IO[bytes]) -> Image.Image:
    high = _one_byte(file, low=False)
    if np.asarray(high)[..., :3].max() >= _PARTLY_FILLED >> 8:
        return high
    values = np.asarray(high, np.uint16) << 8 | np.asarray(_one_byte(file, low=True))
    # The three colours are scaled together, to keep their balance. A look-up table avoids a copy
    # of the photo in floats.
    parts = [part for part in np.dsplit(values, [3]) if part.size]
    scaled = [_eight_bit(np.arange(int(part.max()) + 1))[part] for part in parts]
    return Image.fromarray(np.dstack(scaled))


def _is_deep_colour(stored: Any) -> bool:
    if stored.mode not in ("RGB", "RGBA"):
        return False
    if stored.format == "TIFF":
        return stored.tag_v2[_BITS][0] == 16
    return stored.format == "PNG" and any(";16" in tile.args for tile in stored.tile)


def _rgb(picture: Image.Image) -> Image.Image:
    if picture.mode.startswith(("I", "F")):
        grey = _eight_bit(np.asarray(picture))
        # Pillow inverts white-is-zero only up to 8 bits.
        is_negative = getattr(picture, "tag_v2", {}).get(_PHOTOMETRIC) == _WHITE_IS_ZERO
        picture = Image.fromarray(255 - grey if is_negative else grey)
    if not picture.has_transparency_data:
        return picture.convert("RGB")
    layer = picture.convert("RGBA")
    page = Image.new("RGB", picture.size, "white")
    page.paste(layer, mask=layer)
    return page


def read_photo(path: Path) -> tuple[Image.Image, tuple[int, int]]:
    """A small upright RGB copy, and the width and height of the whole as it is displayed."""
    try:
        # Opened as a file object: given a path, Pillow scrambles a rotated, uncompressed TIFF.
        with open(path, "rb") as file, _open(file) as stored:
            width, height = stored.size
            is_deep_colour = _is_deep_colour(stored)  # Reading a PNG's EXIF discards its tiles.
            # Pillow turns a TIFF as it reads it, and reports the turned size from the start.
            if stored.format != "TIFF" and stored.getexif().get(_ORIENTATION) in _TURNED:
                width, height = height, width
            if is_deep_colour:
                picture = _rgb(_deep_colour(file))
            else:
                stored.draft(None, (_WORKING_SIDE, _WORKING_SIDE))
                ImageOps.exif_transpose(stored, in_place=True)
                picture = _rgb(stored)
    except UnidentifiedImageError:
        raise Unreadable("it is not a picture in a known format") from None
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise errors of many kinds on damaged files.
        raise Unreadable(str(error).rstrip(".") or "it is damaged") from None
    picture.thumbnail((_WORKING_SIDE, _WORKING_SIDE))
    return picture, (width, height)
