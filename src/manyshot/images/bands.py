"""Choosing the bands of an image that are shown."""

from PIL import Image

from manyshot.errors import UnreadableImage
from manyshot.images.notes import Say

Bands = tuple[int, ...]
"""Counted from 1: one for grey, or three for red, green and blue."""

ORDINARY_BANDS = 3


def bands_to_show(count: int, chosen: Bands | None, noun: str, say: Say) -> Bands:
    """For a file of measurements, with `count` of what it calls `noun`."""
    if chosen:
        if max(chosen) > count:
            raise UnreadableImage(f"it has {count} {noun}, and --bands asks for {max(chosen)}")
        return chosen
    if count == 2:
        say(f"has 2 {noun}. Such files show 1 in magenta and 2 in green; --bands chooses others.")
        return (1, 2, 1)
    say(
        f"has %d {noun}. Such files show {noun} 1, 2 and 3 as red, green and blue; "
        "--bands chooses others.",
        count,
    )
    return (1, 2, 3)


def say_if_lacking(chosen: Bands | None, say: Say) -> None:
    """An ordinary picture needs no choice of bands, so it may be among files that do."""
    if chosen and max(chosen) > ORDINARY_BANDS:
        say("has no band %d. Such grey or colour pictures are shown as they are.", max(chosen))


def with_bands(rgb: Image.Image, chosen: Bands | None) -> Image.Image:
    if not chosen or max(chosen) > ORDINARY_BANDS:
        return rgb
    return Image.merge("RGB", [rgb.getchannel(band - 1) for band in (chosen * 3)[:3]])
