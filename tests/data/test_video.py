import sys
import zipfile
from datetime import datetime
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from manyshot.core.errors import ManyshotError, UnreadableImage, needs_extra
from manyshot.core.items import Item
from manyshot.core.options import ReadSettings
from manyshot.core.parts import Box, Kind, Part
from manyshot.core.streams import map_ahead
from manyshot.images import playback
from manyshot.images.decoding import decode, upright_size
from manyshot.images.video import creation_time, frame_at, sampled_times
from manyshot.inputs.frames import frames_of
from manyshot.inputs.sources import read_items, read_labelled
from manyshot.store import Store
from tests.clips import cut_off, number_in, numbered, write_clip

PICTURES = numbered(100)
B_FRAMES = {"x264-params": "b-adapt=0:bframes=3"}
STATING_A_LENGTH = {
    "mjpeg.avi": ("mjpeg", {}),
    "h264.avi": ("libx264", B_FRAMES),
    "wmv.asf": ("wmv2", {}),
    "h264.MOV": ("libx264", {"movflags": "faststart", **B_FRAMES}),
    "h264.mkv": ("libx264", B_FRAMES),
    "flash.flv": ("flv", {}),
}
KINDS = STATING_A_LENGTH | {
    "late.mts": ("libx264", {"output_ts_offset": "90", **B_FRAMES}),
    "late.mp4": ("libx264", {"output_ts_offset": "5"}),
    "open.mp4": ("libx264", {"x264-params": "b-adapt=0:bframes=3:open-gop=1"}),
    "mpeg2.mpg": ("mpeg2video", {"bf": "2"}),
}


@pytest.fixture
def clip(tmp_path):
    def make(name="a.mp4", pictures=PICTURES, **more):
        codec, options = KINDS.get(name, ("libx264", {}))
        return Item(write_clip(tmp_path / name, pictures, codec, **options | more))

    return make


def numbers_at(item, times):
    return [number_in(decode(frame_at(item, time))) for time in times]


def scene(spot=None, light=0, seed=0):
    pixels = np.random.default_rng(seed).normal(100 + light, 4, (240, 320, 3))
    if spot:
        pixels[100:106, spot : spot + 6] += 40
    return Image.fromarray(pixels.astype(np.uint8))


@pytest.mark.parametrize("name", KINDS)
def test_a_time_gives_the_frame_that_shows_then_in_any_order(clip, name):
    item, times = clip(name), [5.5, 0, 1.1, 1.2, 1.3, 1.3, 1.39, 9.9, 2.4, 2.3, 0.1]
    assert numbers_at(item, times) == [int(10 * time + 0.01) for time in times]
    assert sampled_times(item) == list(range(10))
    with pytest.raises(UnreadableImage, match="ends at 10 s"):
        decode(frame_at(item, 10))


def test_frames_in_order_are_decoded_once_and_a_late_one_from_its_keyframe(clip, monkeypatch):
    decoded, original = [], playback._decoded
    counting = lambda *args: (decoded.append(one[0]) or one for one in original(*args))  # noqa: E731
    monkeypatch.setattr(playback, "_decoded", counting)
    assert numbers_at(clip("long.mp4", g="1000", sc_threshold="0"), range(10)) == list(
        range(0, 100, 10)
    )
    assert len(decoded) == len({*decoded})
    decoded.clear()
    assert numbers_at(clip("short.mp4"), [9]) == [90]
    assert len(decoded) <= 12


def test_a_frame_of_a_variable_rate_lasts_until_the_next_and_is_sampled_once(clip):
    item = clip(pictures=PICTURES[:6], times=[0, 1, 2, 45, 50, 51])
    assert numbers_at(item, [0.1, 3, 4.5, 5]) == [1, 2, 3, 4]
    assert sampled_times(item, 1) == [0, 1, 5]
    assert sampled_times(item, 0.001) == [0, 0.1, 0.2, 4.5, 5, 5.1]


def test_a_short_clip_is_sampled_more_closely(clip):
    assert sampled_times(clip(pictures=PICTURES[:20])) == [n / 5 for n in range(10)]
    assert sampled_times(clip("one.mp4", PICTURES[:1])) == [0]


@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
@pytest.mark.parametrize("is_mirrored", [False, True])
def test_a_frame_is_upright(clip, degrees, is_mirrored):
    item = clip(
        pictures=PICTURES[3:4], change=lambda _, s: s.set_display_rotation(degrees, is_mirrored)
    )
    frame = frame_at(item, 0)
    image = decode(frame)
    assert image.size == upright_size(frame) == ((64, 128) if degrees % 180 else (128, 64))
    image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if is_mirrored else image
    assert number_in(image.rotate(-degrees, expand=True)) == 3


def test_pixels_are_made_square(clip):
    def widen(_, stream):
        stream.codec_context.sample_aspect_ratio = Fraction(3, 2)

    assert decode(frame_at(clip(pictures=PICTURES[:2], change=widen), 0)).size == (192, 64)


@pytest.mark.parametrize("name", ["mjpeg.avi", "a.mp4"])
def test_colours_are_kept(clip, name):
    item = clip(name, [Image.new("RGB", (64, 64), (220, 30, 60))])
    assert decode(frame_at(item, 0)).getpixel((9, 9)) == pytest.approx((220, 30, 60), abs=4)


def test_a_region_is_cut_from_its_frame(clip):
    tile = Item(clip().content, part=Part(Kind.TILE, Box(0, 0, 128, 32), 4.2))
    assert (decode(tile).size, number_in(decode(tile))) == ((128, 32), 42)


@pytest.mark.parametrize("name", STATING_A_LENGTH)
def test_what_is_missing_of_a_cut_off_clip_is_one_unreadable_frame(clip, name):
    item = Item(cut_off(clip(name).content, 0.55))
    *_, last = frames_of(item)
    assert numbers_at(item, [0, 4]) == [0, 40]
    assert last.part.fault.startswith("the clip is cut off after 5")


@pytest.mark.parametrize(
    ("name", "end"), [("late.mts", 188 * 1200 + 1), ("late.mts", 188 * 1200), ("mpeg2.mpg", 2**16)]
)
def test_a_clip_that_states_no_length_is_cut_off_if_its_end_is_torn(clip, name, end):
    item = clip(name)
    assert not any(frame.part.fault for frame in frames_of(item))
    item.content.write_bytes(item.content.read_bytes()[:end])
    *rest, last = frames_of(Item(item.content))
    assert last.part.fault == f"the clip is cut off after {last.part.time:g} s"
    assert [number_in(decode(frame)) for frame in rest[:1]] == [0]


@pytest.mark.parametrize("name", [*STATING_A_LENGTH, "late.mts"])
def test_damage_in_the_middle_is_noticed(clip, name):
    data = bytearray((path := clip(name).content).read_bytes())
    third = len(data) // 3
    data[third : 2 * third] = np.random.default_rng(0).bytes(third)
    path.write_bytes(data)
    assert any(frame.part.fault for frame in frames_of(Item(path)))


@pytest.mark.parametrize("name", ["mjpeg.avi", "wmv.asf", "h264.MOV"])
def test_a_wrong_byte_in_a_header_raises_and_prints_nothing(clip, capfd, name):
    data, faults = (path := clip(name, PICTURES[:2]).content).read_bytes(), set()
    for at in range(13, 400, 4):
        path.write_bytes(data[:at] + b"\x7f" + data[at + 1 :])
        faults.update(frame.part.fault for frame in frames_of(Item(path)))
    assert faults > {""}
    assert not capfd.readouterr().err


def test_a_first_frame_with_no_picture_has_the_next_stand_in(clip):
    data = (path := clip("mjpeg.avi").content).read_bytes()
    start, end = data.index(b"\xff\xd8\xff"), data.index(b"\xff\xd9")
    path.write_bytes(data[:start] + bytes(end - start) + data[end:])
    assert numbers_at(Item(path), [0, 1]) == [1, 10]


@pytest.mark.parametrize(
    "text",
    [
        "ffconcat version 1.0\nfile a.mp4\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:10\n#EXTINF:10,\na.mp4\n#EXT-X-ENDLIST\n",
        "",
    ],
)
def test_a_playlist_is_not_followed(clip, tmp_path, monkeypatch, text):
    clip(pictures=PICTURES[:2])
    monkeypatch.chdir(tmp_path)
    (path := tmp_path / "list.avi").write_text(text)
    assert [f.part.fault for f in frames_of(Item(path))] == ["not a clip in a known format"]


def test_a_clip_without_its_index_or_without_video_says_so(clip, tmp_path):
    (frame,) = frames_of(Item(cut_off(clip().content, 0.5)))
    assert frame.part.fault.startswith("a damaged clip")
    with av.open(str(path := tmp_path / "sound.mp4"), "w") as container:
        stream, sound = container.add_stream("aac", 8000), np.zeros((1, 4096), "f4")
        samples = av.AudioFrame.from_ndarray(sound, "fltp", "mono")
        samples.sample_rate = 8000
        container.mux([*stream.encode(samples), *stream.encode()])
    assert frames_of(Item(path))[0].part.fault == "the clip has no video"


@pytest.mark.parametrize(
    ("limit", "value"), [("MOST_FRAMES", 5), ("MOST_HOURS", 1e-4), ("MOST_FRAME_PIXELS", 100)]
)
def test_a_clip_past_a_limit_is_refused(clip, monkeypatch, limit, value):
    monkeypatch.setattr(playback, limit, value)
    with pytest.raises(UnreadableImage, match="than a clip's limit"):
        sampled_times(clip(pictures=PICTURES[7:17]))


def test_without_pyav_a_clip_names_the_extra(clip, monkeypatch):
    item = clip(pictures=PICTURES[:2])
    monkeypatch.delitem(sys.modules, "manyshot.images.playback")
    monkeypatch.setitem(sys.modules, "av", None)
    assert "pip install '.[video]'" in frames_of(item)[0].part.fault
    with pytest.raises(UnreadableImage, match=r"\[video\]"):
        decode(item)


def test_threads_that_lack_an_extra_all_say_so(tmp_path, monkeypatch):
    (tmp_path / "slow_reader.py").write_text("import time\ntime.sleep(0.02)\nimport absent_codec")
    monkeypatch.syspath_prepend(tmp_path)

    def read(_):
        with pytest.raises(ManyshotError, match="absent_codec"), needs_extra("video", "Video"):
            from slow_reader import Clip  # noqa: F401

    assert len([*map_ahead(read, range(8), 8)]) == 8


def test_side_files_are_not_labelled(clip, tmp_path):
    clip("a.MP4", PICTURES[:2])
    sides = {"a.THM": "JPEG", "b.tif.ovr": "TIFF", "b.tif.msk": "TIFF"}
    for name, format in {"b.tif": "TIFF", "c.odd": "JPEG", **sides}.items():
        PICTURES[0].save(tmp_path / name, format)
    items = read_items(tmp_path, ReadSettings())
    assert [item.path.name for item in items] == ["a.MP4", "b.tif", "c.odd"]


@pytest.mark.parametrize(
    ("tag", "expected"),
    [("2021-03-04T05:06:07Z", datetime(2021, 3, 4, 5, 6, 7)), ("1970-01-01T00:00:09Z", None)],
)
def test_a_clip_tells_when_it_began(clip, tag, expected):
    stamp = lambda container, _: container.metadata.update(creation_time=tag)  # noqa: E731
    assert creation_time(clip(pictures=PICTURES[:2], change=stamp)) == expected


def test_noise_and_exposure_are_no_change_but_a_small_thing_is(clip, tmp_path):
    pictures = [scene({4: 50, 5: 200}.get(n), light=2 * n, seed=n) for n in range(10)]
    item = clip(pictures=pictures, rate=1)
    with Store(tmp_path / "store") as store:
        for _ in range(2):
            assert [frame.part.time for frame in frames_of(item, store)] == [0, 4, 5]


def test_a_whole_clip_is_shown_by_the_frame_that_stands_out(clip):
    item = clip(pictures=[PICTURES[9 if n == 7 else 0] for n in range(10)])
    assert number_in(decode(item)) == number_in(decode(item.in_memory())) == 9


def test_clips_are_listed_like_images_and_every_gives_their_frames(clip, tmp_path):
    clip("cat/a.mp4", PICTURES[:25])
    PICTURES[0].save(tmp_path / "cat" / "a.jpg")
    (tmp_path / "cat" / "b.avi").write_bytes(b"RIFF")
    (table := tmp_path / "t.csv").write_text("file,label\ncat/a.mp4,cat\na,dog\n")
    assert [row.item.path.name for row in read_labelled(table)[0].rows] == ["a.mp4", "a.jpg"]
    items = read_items(tmp_path / "cat", ReadSettings(every=1))
    assert [(item.kind, item.part.time) for item in items] == [
        *(("image", None), ("frame", 0), ("frame", 1), ("frame", 2), ("clip", None))
    ]


def test_a_clip_is_read_inside_an_archive(clip, tmp_path):
    with zipfile.ZipFile(path := tmp_path / "clips.zip", "w") as archive:
        archive.write(clip().content, "a.mp4")
    frames = read_items(path, ReadSettings(every=4))
    assert [number_in(decode(frame)) for frame in frames] == [0, 40, 80]
