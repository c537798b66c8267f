"""Atomic writes, and versioned files of arrays and JSON. Nothing here runs code from a file."""

import contextlib
import json
import math
import os
import secrets
import shutil
import stat
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, Self

import numpy as np

FORMAT = "mimljax model"
FORMAT_VERSION = 5
_HEADER = "header.json"
_ARRAY = "__array__"
_LARGEST_HEADER = 2**28

StrPath = str | os.PathLike[str]


def user_cache() -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA")
    return Path(base or Path.home() / ".cache") / "mimljax"


def legal_name(name: str) -> str:
    """The name in at most 255 bytes. A checksum replaces the cut start, so names stay distinct."""
    whole = name.encode()
    if len(whole) <= 255:
        return name
    return f"{zlib.crc32(whole):08x}-{whole[-246:].decode(errors='ignore')}"


def _beside(target: Path, suffix: str) -> Path:
    # A name may have 255 bytes, and a character takes up to four.
    return target.with_name(f".{target.name[:30]}.{secrets.token_hex(4)}.{suffix}")


@contextlib.contextmanager
def _naming(path: StrPath) -> Iterator[None]:
    """Make an error name the target, since the user does not know its draft or its copy."""
    try:
        yield
    except OSError as error:
        is_ours = error.filename is None or str(error.filename).endswith((".part", ".old"))
        if is_ours and error.errno is not None:
            raise OSError(error.errno, error.strerror, os.fspath(path)) from error
        raise


class Drafts:
    """Files that are written beside their targets, and on a clean exit replace all or none."""

    def __init__(self) -> None:
        self._drafts: list[tuple[StrPath, Path, Path]] = []
        self._earlier: dict[Path, Path] = {}

    def __enter__(self) -> Self:
        return self

    @contextlib.contextmanager
    def open(self, path: StrPath) -> Iterator[IO[bytes]]:
        if os.path.exists(path) and not os.path.isfile(path):  # A pipe cannot be replaced.
            with open(path, "wb") as stream:
                yield stream
            return
        target = Path(os.path.realpath(path))
        draft = _beside(target, "part")
        self._drafts.append((path, target, draft))
        with _naming(path):
            with draft.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                draft.chmod(stat.S_IMODE(target.stat().st_mode))

    def _keep_earlier(self, target: Path) -> None:
        self._earlier[target] = _beside(target, "old")
        try:
            os.link(target, self._earlier[target])
        except OSError:  # FAT and many network drives have no links.
            shutil.copy2(target, self._earlier[target])

    def _rename_drafts(self) -> None:
        for path, target, draft in self._drafts:
            with _naming(path):
                draft.replace(target)

    def _roll_back(self) -> None:
        replaced = [target for _, target, draft in self._drafts if not draft.exists()]
        # Take the copies off the clean-up list first, so that they survive if restoring one fails.
        earlier = {target: self._earlier.pop(target, None) for target in replaced}
        for target, copy in earlier.items():
            if copy is None:
                target.unlink()
            else:
                copy.replace(target)

    def _replace_all(self) -> None:
        if len(self._drafts) == 1:  # A single rename is atomic, and needs no copy to restore.
            self._rename_drafts()
            return
        for path, target, _ in self._drafts:
            if target.exists():
                with _naming(path):
                    self._keep_earlier(target)
        try:
            self._rename_drafts()
        except BaseException:
            self._roll_back()
            raise

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if kind is None:
                self._replace_all()
        finally:
            for spare in (*(draft for _, _, draft in self._drafts), *self._earlier.values()):
                with contextlib.suppress(OSError):
                    spare.unlink()


@contextlib.contextmanager
def atomic_write(path: StrPath) -> Iterator[IO[bytes]]:
    """Write beside the target and rename, so that a failure leaves the earlier file whole."""
    with Drafts() as drafts, drafts.open(path) as file:
        yield file


def write(target: StrPath | IO[bytes], content: dict[str, Any]) -> None:
    """Save JSON values, with NumPy arrays anywhere among them."""
    arrays: list[np.ndarray] = []

    def set_aside(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray) or value.dtype == object:
            raise TypeError(f"A {type(value).__name__} cannot be saved without pickle: {value!r}.")
        arrays.append(value)
        return {_ARRAY: f"{len(arrays) - 1}.npy"}

    header = json.dumps({"format": FORMAT, "version": FORMAT_VERSION, **content}, default=set_aside)
    is_path = isinstance(target, str | os.PathLike)
    opened: Any = atomic_write(target) if is_path else contextlib.nullcontext(target)  # type: ignore[arg-type]
    with opened as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_HEADER), header)
        for number, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{number}.npy"), "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def read_header(file: IO[bytes], size: int) -> tuple[tuple[int, ...], np.dtype]:
    """The shape and type in a .npy file of `size` bytes, which must be enough for that shape."""
    is_first_version = np.lib.format.read_magic(file) == (1, 0)
    read_fields = (
        np.lib.format.read_array_header_1_0
        if is_first_version
        else np.lib.format.read_array_header_2_0
    )
    shape, _, dtype = read_fields(file)
    if dtype.hasobject:
        raise ValueError("it holds pickled Python objects, and loading those could run code")
    if math.prod(shape) * max(dtype.itemsize, 1) > size:
        raise ValueError(f"it declares the shape {shape} but holds only {size} bytes")
    return shape, dtype


def read_array(file: IO[bytes], size: int) -> np.ndarray:
    read_header(file, size)
    file.seek(0)
    return np.lib.format.read_array(file, allow_pickle=False)


def _read_content(archive: zipfile.ZipFile, file_size: int) -> Any:
    # Members are stored uncompressed, so none can be larger than the file.
    if any(member.file_size > max(file_size, _LARGEST_HEADER) for member in archive.infolist()):
        raise ValueError("a member is larger than the file")

    def with_array(value: dict[str, Any]) -> Any:
        if _ARRAY not in value:
            return value
        with archive.open(value[_ARRAY]) as member:
            return read_array(member, archive.getinfo(value[_ARRAY]).file_size)

    text = archive.read(_HEADER)
    header = json.loads(text)
    if header["format"] != FORMAT:
        raise ValueError("it names another format")
    return (
        header if header["version"] > FORMAT_VERSION else json.loads(text, object_hook=with_array)
    )


def read(path: StrPath) -> dict[str, Any]:
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                content: dict[str, Any] = _read_content(archive, os.fstat(file.fileno()).st_size)
        except (
            zipfile.BadZipFile,
            zlib.error,
            EOFError,
            KeyError,
            OSError,
            RuntimeError,
            TypeError,
            ValueError,
        ) as error:
            raise ValueError(
                f"{path}: this is not a mimljax model, or it is cut short or damaged ({error}). "
                "Give a file written by `mimljax fit` or by a model's save()."
            ) from None
    if content["version"] > FORMAT_VERSION:
        raise ValueError(
            f"{path}: this model has format version {content['version']}, and this mimljax reads "
            f"up to version {FORMAT_VERSION}. Upgrade mimljax."
        )
    return content
