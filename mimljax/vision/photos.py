"""The files in a folder, and each photo as it is displayed."""

import os
from collections.abc import Collection
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

OWN_OUTPUT = ("objects.csv", "gallery.html")
_WORKING_SIDE = 640
# Pillow knows more, but reads some of them by running other programs.
_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP", "GIF", "PPM", "AVIF", "JPEG2000")
_ORIENTATION, _TURNED = 0x0112, (5, 6, 7, 8)


class Unreadable(Exception):
    """Says why a file is skipped."""


def list_files(folder: Path, leave_out: Collection[Path] = ()) -> list[Path]:
    """Those in subfolders too, but for hidden ones and the results of earlier runs."""
    if not folder.is_dir():
        raise ValueError(f"{folder}: there is no such folder. Give a folder of photos.")
    visited, files = {path.resolve() for path in leave_out}, []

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


def _eight_bit(picture: Image.Image) -> Image.Image:
    """Pillow's own conversion would clip deep greys to white."""
    values = np.nan_to_num(np.asarray(picture, np.float32), posinf=0, neginf=0)
    # A scientific camera fills only some of its bits, and floats have no standard range.
    peak = values.max()
    white = 65535 if picture.mode != "F" and peak > 2**14 else peak or 1
    return Image.fromarray(np.rint(values / max(white, peak) * 255).clip(0).astype(np.uint8))


def _rgb(picture: Image.Image) -> Image.Image:
    if picture.mode.startswith(("I", "F")):
        picture = _eight_bit(picture)
    if not picture.has_transparency_data:
        return picture.convert("RGB")
    layer = picture.convert("RGBA")
    page = Image.new("RGB", picture.size, "white")
    page.paste(layer, mask=layer)
    return page


def read_photo(path: Path) -> tuple[Image.Image, tuple[int, int]]:
    """A small upright RGB copy, and the width and height of the whole as it is displayed."""
    Image.init()
    try:
        with Image.open(path, formats=[name for name in _FORMATS if name in Image.OPEN]) as stored:
            width, height = stored.size
            # Pillow turns a TIFF as it reads it, and reports the turned size from the start.
            if stored.format != "TIFF" and stored.getexif().get(_ORIENTATION) in _TURNED:
                width, height = height, width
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
