"""Reading clips through PyAV: an index of a clip's frames, and the picture at any time."""

from __future__ import annotations

import heapq
import io
import struct
import threading
import weakref
from array import array
from bisect import bisect_right
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, dropwhile
from typing import Any, BinaryIO

import av
import numpy as np
from av.container import InputContainer
from av.sidedata.sidedata import SideDataContainer
from numpy.typing import NDArray
from PIL import Image

from manyshot.core.errors import UnreadableImage
from manyshot.core.parts import as_seconds
from manyshot.core.recent import Recent
from manyshot.images.signatures import container_of

MOST_HOURS, MOST_FRAMES, MOST_FRAME_PIXELS = 6, 1_000_000, 40_000_000

_OPTIONS = {"protocol_whitelist": "none", "max_pixels": str(MOST_FRAME_PIXELS)}
_ASF_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_STAND_IN_SECONDS = 0.25
_MOST_REORDERED = 4
_WIDEST_PIXEL = 4
_MOST_PADDING = 20_000
_TRANSPORT_PACKET_BYTES = (188, 192)
# By the signs in the top left corner of a display matrix.
_TURNS = {
    (-1, 0, 0, 1): Image.Transpose.FLIP_LEFT_RIGHT,
    (-1, 0, 0, -1): Image.Transpose.ROTATE_180,
    (1, 0, 0, -1): Image.Transpose.FLIP_TOP_BOTTOM,
    (0, 1, 1, 0): Image.Transpose.TRANSPOSE,
    (0, 1, -1, 0): Image.Transpose.ROTATE_270,
    (0, -1, -1, 0): Image.Transpose.TRANSVERSE,
    (0, -1, 1, 0): Image.Transpose.ROTATE_90,
}


@dataclass(frozen=True)
class Index:
    """Where a clip's frames are. Reading it trusts no header."""

    stamps: NDArray[np.int64]
    """Of each frame, in the order of showing and in the stream's own unit."""
    times: NDArray[np.float64]
    """The same in seconds from the first, to the millisecond."""
    keys: NDArray[np.int64]
    """(keyframes, 2): the stamp of each, and one from which a seek will reach it."""
    lost: frozenset[int]
    """Stamps that stand for frames which damage has taken."""
    seconds: float
    missing: float
    """The seconds that its header promises beyond those."""
    is_cut: bool

    @classmethod
    def read(cls, file: Any) -> Index:
        with _open(file) as container:
            stream = _stream(container)
            scan = _Scan(container, stream)
            keys, stamps = np.reshape(scan.keys, (-1, 2)), np.union1d(scan.shown, scan.lost)
            stamps = stamps[stamps >= keys[0, 0]]
            unit = float(stream.time_base)
            times = ((stamps - stamps[0]) * unit).round(3)
            usual = np.median(np.diff(times)) if len(times) > 1 else 0.001
            last = scan.length * unit or usual
            seconds = round(float(times[-1] + max(last, 0.001)), 3)
            reached = max(scan.reached, stamps[0] * unit + seconds)
            match format := container_of(file):
                case "avi":  # FFmpeg would shorten the duration to fit the file.
                    missing = stream.frames * unit - stamps[0] * unit - seconds
                case "mov":
                    missing = (stream.duration or 0) * unit - seconds
                case "asf":
                    missing = _asf_seconds(file) - reached
                case _:
                    missing = (container.duration or 0) / av.time_base - reached
        is_cut = min(1, max(seconds / 10, 2 * usual)) < missing < 3600 * MOST_HOURS
        missing = round(float(missing), 3) if is_cut else 0
        index = cls(stamps, times, keys, frozenset(scan.lost), seconds, missing, bool(is_cut))
        if format in ("mpeg", "mpegts"):  # They state no length, so only a torn end can tell.
            size = file.seek(0, io.SEEK_END)
            is_torn = format == "mpegts" and all(size % one for one in _TRANSPORT_PACKET_BYTES)
            return replace(index, is_cut=is_torn or _Cursor("", index).ends_damaged(file))
        return index

    def next_after(self, time: float) -> float:
        """When the frame that shows then gives way."""
        number = bisect_right(self.times, time)
        return float(self.times[number]) if number < len(self.times) else self.seconds

    def stamps_for(self, time: float) -> list[int]:
        """That of the frame which shows then, and of the keyframes that could stand in for it."""
        if not 0 <= time < self.seconds:
            end, stated = as_seconds(self.seconds), as_seconds(self.seconds + self.missing)
            cut = f"is cut off after {end}" + (f" of its {stated}" if self.missing else "")
            raise UnreadableImage(f"the clip {cut if self.is_cut else f'ends at {end}'} s")
        first, last = (bisect_right(self.times, time + more) for more in (0, _STAND_IN_SECONDS))
        soon = self.stamps[first:last]
        return [int(self.stamps[first - 1]), *soon[np.isin(soon, self.keys[:, 0])].tolist()]


_INDEXES = Recent[Index](256, 2 * MOST_FRAMES, lambda index: len(index.stamps))
_LAST_USED = threading.local()


@dataclass(frozen=True)
class Frame:
    """A decoded frame, not yet in RGB."""

    decoded: av.VideoFrame
    square_size: tuple[int, int]
    """As it is stored, but in square pixels."""
    turn: Image.Transpose | None

    @property
    def size(self) -> tuple[int, int]:
        is_turned = self.turn is not None and self.turn.value in (2, 4, 5, 6)
        return self.square_size[::-1] if is_turned else self.square_size

    def upright(self) -> Image.Image:
        width, height = self.square_size
        pixels = self.decoded.to_ndarray(width=width, height=height, format="rgb24")
        image = Image.fromarray(pixels)
        return image if self.turn is None else image.transpose(self.turn)


@dataclass(frozen=True)
class Clip:
    """An open file, with a hash of its content."""

    file: BinaryIO
    digest: str

    @property
    def index(self) -> Index:
        return _INDEXES.get(self.digest, partial(Index.read, _Lent(self.file)))

    def tags(self) -> dict[str, str]:
        with _open(_Lent(self.file)) as container:
            return {**_stream(container).metadata, **container.metadata}

    def frame(self, time: float) -> Frame:
        """Some cameras begin with a frame or two that hold no picture, so the next may stand in."""
        index = self.index
        for stamp in index.stamps_for(time):
            # One that raises is not put back.
            cursor: _Cursor | None = vars(_LAST_USED).pop("cursor", None)
            if cursor is None or cursor.digest != self.digest:
                cursor = _Cursor(self.digest, index)
            frame = cursor.read(self.file, stamp)
            _LAST_USED.cursor = cursor
            if frame:
                return frame
        raise UnreadableImage(f"the clip is damaged at {as_seconds(time)} s")


@dataclass
class _Lent:
    """What FFmpeg reads from. A cursor outlives each file that it is lent, and keeps none open."""

    file: Any = None
    position: int = 0

    def read(self, count: int) -> bytes:
        self.file.seek(self.position)
        data: bytes = self.file.read(count)
        self.position += len(data)
        return data

    def seek(self, offset: int, whence: int = 0) -> int:
        self.file.seek(self.position)
        try:
            self.position = self.file.seek(offset, whence)
        except (OSError, ValueError):  # A damaged index may point anywhere.
            return -1
        return self.tell()

    def tell(self) -> int:
        return self.position


class _Cursor:
    """A thread's place in the clip that it read last, so that a later frame goes on from there."""

    def __init__(self, digest: str, index: Index) -> None:
        self.digest, self._index, self._lent = digest, index, _Lent()
        self._container: InputContainer | None = None
        self._frames: Iterator[tuple[int, av.VideoFrame]] = iter(())
        self._latest: list[tuple[int, av.VideoFrame]] = []
        self._key: int | None = None
        self._asked = 0
        self._spoilt = set[int]()

    def read(self, file: BinaryIO, stamp: int) -> Frame | None:
        """None if it, or a frame that it builds on, is damaged."""
        keys = self._index.keys
        key, way_in = keys[bisect_right(keys[:, 0], stamp) - 1].tolist()
        self._lent.file = file
        if key != self._key or stamp < self._asked:
            self._key, self._latest, self._spoilt = key, [], {*self._index.lost}
            packets = self._packets_from(key, way_in)
            self._frames = _decoded(packets, self._stream, self._spoilt)
        self._asked = stamp
        found = next((one for one in chain(self._latest, self._frames) if one[0] >= stamp), None)
        self._latest = [found] if found else []
        self._lent.file = None
        if not found or any(key <= spoilt <= found[0] for spoilt in self._spoilt):
            return None
        frame = found[1]
        aspect = min(max(self._stream.sample_aspect_ratio or 1, 1 / _WIDEST_PIXEL), _WIDEST_PIXEL)
        return Frame(frame, (max(round(frame.width * aspect), 1), frame.height), _turn_of(frame))

    def ends_damaged(self, file: BinaryIO) -> bool:
        """Whether any frame is, from the last keyframe on."""
        self.read(file, int(self._index.stamps[-1]) + 1)
        return any(spoilt >= self._index.keys[-1, 0] for spoilt in self._spoilt)

    def _packets_from(self, key: int, way_in: int) -> Iterator[av.Packet[Any]]:
        """Where a seek fails or overshoots, as without an index, it skips from the start."""

        def is_early(packet: av.Packet[Any]) -> bool:
            return packet.pts is None or packet.pts < key or not packet.is_keyframe

        container = self._container or self._rewound()
        with suppress(av.FFmpegError):
            container.seek(way_in, stream=self._stream)
            packets = dropwhile(is_early, container.demux(self._stream))
            if (first := next(packets, None)) and first.pts == key:
                return chain([first], packets)
        return dropwhile(is_early, self._rewound().demux(self._stream))

    def _rewound(self) -> InputContainer:
        if self._container:
            self._container.close()
        self._lent.position = 0
        self._container = container = _open(self._lent)
        weakref.finalize(self, container.close)
        self._stream = _stream(container)
        self._stream.codec_context.thread_count = 1  # Each reader is a thread already.
        self._stream.codec_context.options = {"max_pixels": _OPTIONS["max_pixels"]}
        return container


def _open(file: Any) -> InputContainer:
    """Only as a format that holds its own frames. A playlist would name other files or hosts."""
    if not (format := container_of(file)):
        raise UnreadableImage("not a clip in a known format")
    container: InputContainer = av.open(file, "r", format, {**_OPTIONS}, metadata_errors="replace")
    return container


def _stream(container: InputContainer) -> Any:
    stream: Any = container.streams.best("video")
    if stream is None or stream.disposition & av.stream.Disposition.attached_pic:
        raise UnreadableImage("the clip has no video")
    if stream.codec_context is None:
        raise UnreadableImage("the clip's codec is not known")
    if stream.width * stream.height > MOST_FRAME_PIXELS:
        raise UnreadableImage(
            f"larger than a clip's limit of {MOST_FRAME_PIXELS // 10**6} megapixels"
        )
    return stream


class _Scan:
    """One pass over a clip's packets, up to any that cannot be read."""

    def __init__(self, container: InputContainer, stream: Any) -> None:
        self.shown, self.keys, self.lost = array("q"), array("q"), array("q")
        self.latest, self.length = -(2**63), 0
        """The stamp of the last frame, and for how long it shows if that is said."""
        self.reached = 0.0
        """In seconds, by the other streams."""
        self._stream, self._unit, self._next_byte = stream, float(stream.time_base), 0
        with suppress(av.FFmpegError):
            for packet in container.demux():
                if packet.pts is not None and packet.size:
                    self._add(packet, packet.pts)
        if not self.keys or self.latest < self.keys[0]:
            raise UnreadableImage("the clip has no whole frame")
        if (np.diff(self.keys[::2]) < 0).any():
            raise UnreadableImage("the clip is damaged, or several were joined: its times run back")

    def _add(self, packet: av.Packet[Any], stamp: int) -> None:
        if packet.stream_index != self._stream.index:
            end = (stamp + (packet.duration or 0)) * float(packet.time_base)
            self.reached, self._next_byte = max(self.reached, end), self._next_byte + packet.size
            return
        if packet.is_keyframe:
            self.keys.extend((stamp, stamp if packet.dts is None else min(stamp, packet.dts)))
        # Where frames are not counted, a pause is damage if bytes were passed over during it.
        start = packet.pos or self._next_byte
        is_late = self.shown and (stamp - self.latest) * self._unit > 1
        if is_late and not self._stream.frames and start > self._next_byte + _MOST_PADDING:
            self.lost.append(self.latest + 1)
        self._next_byte = start + packet.size
        if not (packet.is_discard or packet.is_corrupt):
            self.shown.append(stamp)
            self.latest, self.length = max(
                (self.latest, self.length), (stamp, packet.duration or 0)
            )
            hours = abs(stamp - self.shown[0]) * self._unit / 3600
            if hours > MOST_HOURS or len(self.shown) > MOST_FRAMES:
                raise UnreadableImage(
                    f"longer than a clip's limit of {MOST_HOURS} hours or {MOST_FRAMES:,} frames"
                )


def _asf_seconds(file: BinaryIO) -> float:
    """As its header states them, which FFmpeg does not tell of a file that is too short."""
    file.seek(0)
    _, _, properties = file.read(2**16).partition(_ASF_PROPERTIES)
    played, _, preroll, flags = struct.unpack_from("<QQQI", properties.ljust(76, b"\0"), 48)
    return 0 if flags & 1 else float(played / 1e7 - preroll / 1e3)  # A broadcast states none.


def _decoded(
    packets: Iterator[av.Packet[Any]], stream: Any, spoilt: set[int]
) -> Iterator[tuple[int, av.VideoFrame]]:
    """Frames with their stamps. Those of damaged ones are added to `spoilt`.

    AVI and some MP4 files stamp frames in the order of storing, so the stamps are sorted again.
    """
    frames, stamps = deque[av.VideoFrame](), list[int]()
    ahead = _MOST_REORDERED if stream.codec_context.has_b_frames else 0
    with suppress(av.FFmpegError):
        for packet in packets:
            try:
                new = packet.decode()
            except av.FFmpegError:
                spoilt.add(packet.pts or 0)
                continue
            for frame in (frame for frame in new if frame.pts is not None):
                spoilt.update([frame.pts] if frame.is_corrupt else [])
                frames.append(frame)
                heapq.heappush(stamps, frame.pts)
            while len(frames) > ahead:
                yield heapq.heappop(stamps), frames.popleft()
    yield from zip(sorted(stamps), frames, strict=True)


def _turn_of(frame: av.VideoFrame) -> Image.Transpose | None:
    # `frame.side_data` would make a cycle, and keep the pixels until a collection.
    side_data = SideDataContainer(frame)  # type: ignore[call-arg]
    if (matrix := side_data.get("DISPLAYMATRIX")) is None:
        return None
    a, b, _, c, d = np.sign(np.frombuffer(bytes(matrix), np.int32)[:5]).tolist()
    return _TURNS.get((a, b, c, d))
