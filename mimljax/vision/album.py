"""A folder's photos with their features, which are kept on disk and read when they are needed."""

import contextlib
import hashlib
import io
import os
import tempfile
import warnings
import zipfile
from collections.abc import Collection, Generator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from threadpoolctl import threadpool_limits

from mimljax import storage
from mimljax.bags.checks import some_of
from mimljax.progress import Progress
from mimljax.vision.photos import Unreadable, list_files, read_photo
from mimljax.vision.scenes import Extractor

_PREVIEW_SIDE = 320
# While one photo is in the network, the other is being decoded.
_WORKERS = 2
# Increase this when `read_photo` starts to give other pixels, so that no cached feature is reused.
_READER_VERSION = 2


class PhotoWarning(UserWarning):
    """Some files were skipped, or their features could not be kept."""


class Photo(NamedTuple):
    name: str
    """The path from the folder, with forward slashes."""
    size: tuple[int, int]
    """Width and height, as displayed."""
    record: Path
    """The file of its features, named by the photo's content."""

    def read(self, field: str) -> np.ndarray:
        with np.load(self.record) as record:
            return record[field]

    def preview(self) -> Image.Image:
        return Image.open(io.BytesIO(self.read("preview").tobytes()))


def _name(path: Path, folder: Path) -> str:
    """The path from the folder, as valid UTF-8: tables need that, and file names may not be."""
    return os.fsencode(path.relative_to(folder).as_posix()).decode(errors="backslashreplace")


class Album:
    """Photos are ordered by their content, so that names and listing order decide nothing."""

    def __init__(
        self,
        folder: storage.StrPath,
        cache: storage.StrPath | None,
        leave_out: Collection[Path] = (),
    ) -> None:
        self.folder = Path(folder)
        self._cache = cache
        self.files = {_name(path, self.folder): path for path in list_files(self.folder, leave_out)}
        self.photos: list[Photo] = []
        self.skipped: dict[str, str] = {}

    def _writable_cache(self, signature: str) -> Path:
        try:
            base = storage.user_cache() / "photos" if self._cache is None else Path(self._cache)
            (base / signature).mkdir(mode=0o700, parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=base / signature).close()
        except (OSError, RuntimeError) as error:
            message = f"Features will not be kept for the next run ({error}). Name another --cache."
            warnings.warn(message, PhotoWarning, stacklevel=2)
            self._scratch = tempfile.TemporaryDirectory(prefix="mimljax-")
            return Path(self._scratch.name)
        return base / signature

    def _photo(self, name: str, extractor: Extractor, cache: Path) -> Photo | Unreadable:
        try:
            record = _record_of(self.files[name], cache)
            with contextlib.suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(record) as kept:
                width, height = np.load(io.BytesIO(kept.read("size.npy"))).tolist()
                if kept.testzip() is None:
                    return Photo(name, (width, height), record)
            picture, size = read_photo(self.files[name])
        except Unreadable as error:
            return error
        fields = extractor(picture)
        preview = io.BytesIO()
        picture.thumbnail((_PREVIEW_SIDE, _PREVIEW_SIDE))
        picture.info.clear()  # The gallery may be shared, and must not carry the photo's metadata.
        picture.save(preview, "JPEG", quality=80)
        fields |= {"size": np.array(size), "preview": np.frombuffer(preview.getvalue(), np.uint8)}
        with storage.atomic_write(record) as file:
            np.savez(file, allow_pickle=False, **fields)
        return Photo(name, size, record)

    def _each(self, extractor: Extractor) -> Generator[Photo | Unreadable]:
        cache = self._writable_cache(f"{extractor.signature}-reader-{_READER_VERSION}")
        pool = ThreadPoolExecutor(_WORKERS)
        try:
            # Idle BLAS threads spin, and would take the cores from the network.
            with threadpool_limits(1, "blas"):
                yield from pool.map(lambda name: self._photo(name, extractor, cache), self.files)
        finally:
            pool.shutdown(cancel_futures=True)

    def extract(self, extractor: Extractor, progress: Progress) -> None:
        with warnings.catch_warnings(), contextlib.closing(self._each(extractor)) as results:
            warnings.filterwarnings("ignore", module="PIL")
            for done, (name, result) in enumerate(zip(self.files, results, strict=True), 1):
                progress(done / len(self.files), f"Photo {done} of {len(self.files)}")
                if isinstance(result, Photo):
                    self.photos.append(result)
                else:
                    self.skipped[name] = str(result)
        self.photos.sort(key=lambda photo: photo.record.name)
        if self.skipped:
            warnings.warn(
                f"{self.folder}: {len(self.skipped)} files cannot be read as photos, and are "
                f"skipped: {some_of(self.skipped)}.",
                PhotoWarning,
                stacklevel=3,
            )
        if not self.photos:
            raise ValueError(
                f"{self.folder}: it holds no photo. Give a folder of JPEG or PNG files."
            )


def _record_of(path: Path, cache: Path) -> Path:
    """Where the photo's features are cached. The name is a hash of the photo's content.

    The hash is itself cached by path, size and times, so a later run need not read every photo.
    """
    try:
        if not path.is_file():
            raise Unreadable("it is not a file that can be opened")
        status = path.stat()
        identity = repr((path.resolve(), status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        index = cache / f"{hashlib.sha256(identity.encode()).hexdigest()[:32]}.index"
        if index.exists():
            digest = index.read_bytes().hex()
            if len(digest) == 32:
                return cache / f"{digest}.npz"
        with path.open("rb") as file:
            content = hashlib.file_digest(file, "sha256").digest()[:16]
    except OSError as error:
        raise Unreadable(error.strerror) from None
    index.write_bytes(content)
    return cache / f"{content.hex()}.npz"
