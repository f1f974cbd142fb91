"""Images, through Pillow."""

import multiprocessing
import os
import struct
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from io import BytesIO
from typing import Any

from mdsformat.encodings.base import Encoding, refuse
from mdsformat.encodings.containers import join_items, split_items
from mdsformat.errors import require

# Pillow's own threshold for a decompression bomb.
MAX_PIXELS = 178_956_970

_RAW_HEAD = struct.Struct("<III")
_THREADS = 4
# Less than this is not worth starting a thread for.
_THREAD_BYTES = 1 << 16


@cache
def _pillow(module: str = "Image") -> Any:
    return require(f"PIL.{module}", "images")


def is_image(value: Any) -> bool:
    """Tell a Pillow image without importing Pillow."""
    return "PIL.Image" in sys.modules and isinstance(value, sys.modules["PIL.Image"].Image)


def _check_size(width: int, height: int) -> None:
    if max(width, 1) * max(height, 1) > MAX_PIXELS:
        raise ValueError(f"{width} x {height} is more than {MAX_PIXELS:,} pixels; store the file as bytes")


class RawImage(Encoding):
    def encode(self, value: Any) -> bytes:
        if not is_image(value):
            raise refuse(value, "a PIL image")
        if value.mode in ("P", "PA"):
            raise ValueError("pil does not store the palette; convert the image to RGB, or declare png")
        _check_size(*value.size)
        mode, pixels = value.mode.encode(), value.tobytes()
        return b"".join([_RAW_HEAD.pack(*value.size, len(mode)), mode, pixels])

    def decode(self, data: bytes) -> Any:
        width, height, mode_length = _RAW_HEAD.unpack_from(data)
        start = _RAW_HEAD.size + mode_length
        _check_size(width, height)
        if width * height > 8 * (len(data) - start):
            raise ValueError(f"{len(data) - start} bytes cannot hold {width} x {height} pixels")
        return _pillow().frombytes(data[_RAW_HEAD.size : start].decode(), (width, height), data[start:])


class _ImageFile(Encoding):
    format: str
    modes: tuple[str, ...]

    def encode(self, value: Any) -> bytes:
        if isinstance(value, bytes | bytearray | memoryview):
            data = bytes(value)
            self._open(data)
            return data
        if not is_image(value):
            raise refuse(value, f"a PIL image or the bytes of a {self.format} file")
        _check_size(*value.size)
        return self._original(value) or self._save(value)

    def _original(self, image: Any) -> bytes | None:
        return None

    def _save(self, image: Any) -> bytes:
        if image.mode not in self.modes:
            raise ValueError(f"{self.format} cannot hold mode {image.mode}; convert the image, or declare pil")
        out = BytesIO()
        image.save(out, format=self.format)
        return out.getvalue()

    def _open(self, data: bytes) -> Any:
        name = self.format.title()
        try:
            image = getattr(_pillow(f"{name}ImagePlugin"), f"{name}ImageFile")(BytesIO(data))
        except (SyntaxError, OSError) as error:
            raise ValueError(f"not a {self.format} file ({error})") from None
        _check_size(*image.size)
        return image

    def decode(self, data: bytes) -> Any:
        # Datasets in the wild hold other formats under these names, so Pillow picks the decoder. Formats that it
        # hands to external programs are left out.
        image = _pillow().open(BytesIO(data), formats=(self.format, "JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF"))
        # Pixels are read now, so that a broken file fails where its shard and sample can be named.
        image.load()
        image.mds_source = data
        return image

    def decode_many(self, items: Sequence[bytes]) -> list[Any]:
        """Pillow releases the interpreter's lock while it decodes. A loader's workers already use the other cores."""
        threads = min(os.process_cpu_count() or 1, _THREADS, sum(map(len, items)) // _THREAD_BYTES, len(items))
        if threads < 2 or multiprocessing.current_process().daemon or not threading.main_thread().is_alive():
            return super().decode_many(items)
        images, todo = [None] * len(items), enumerate(list(items))

        def work() -> None:
            for at, data in todo:
                images[at] = self.decode(data)

        with ThreadPoolExecutor(threads - 1, "mdsformat-decode") as pool:
            helpers = [pool.submit(work) for _ in range(threads - 1)]
            work()
        for helper in helpers:
            helper.result()
        return images


class Png(_ImageFile):
    format = "PNG"
    modes = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")


class Jpeg(_ImageFile):
    format = "JPEG"
    modes = ("L", "RGB", "CMYK", "YCbCr")

    def _original(self, image: Any) -> bytes | None:
        """Return the file that the image was opened from if it still shows the same, to spare a lossy generation."""
        if image.format != self.format:
            return None
        try:
            data = getattr(image, "mds_source", None) or _source_of(image)
            source = self._open(data)
        except OSError, ValueError:
            return None
        if (source.size, source.mode) != (image.size, image.mode):
            return None
        never_loaded = bool(image.tile) and image.fp is not None
        return data if never_loaded or source.tobytes() == image.tobytes() else None


def _source_of(image: Any) -> bytes:
    if image.fp is None:
        with open(image.filename, "rb") as file:
            return file.read()
    image.fp.seek(0)
    return bytes(image.fp.read())


class JpegArray(Encoding):
    _item = Jpeg()

    def encode(self, value: Any) -> bytes:
        if not isinstance(value, list | tuple):
            raise refuse(value, "a list of JPEG files")
        return join_items(list(map(self._item.encode, value)))

    def decode(self, data: bytes) -> list[Any]:
        return self._item.decode_many(split_items(data))
