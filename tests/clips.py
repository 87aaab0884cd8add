"""Making clips for tests."""

from fractions import Fraction

import av
import numpy as np
from PIL import Image

_BITS = 8


def write_clip(path, pictures, codec="libx264", rate=10, times=None, change=None, **options):
    """`times` are in frames. `change` is given the container and stream before anything is written.

    `options` go to both the container and the codec.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", container_options=options) as container:
        stream = container.add_stream(codec, rate, options={"qmax": "4", "g": "12", **options})
        stream.width, stream.height = pictures[0].size
        stream.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        if change:
            change(container, stream)
        for number, picture in enumerate(pictures):
            frame = av.VideoFrame.from_image(picture)
            frame.pts, frame.time_base = times[number] if times else number, Fraction(1, rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def numbered(count):
    """Pictures whose upper halves spell their numbers. Their lower halves are noise."""
    rng = np.random.default_rng(0)
    bits = (np.arange(count)[:, None] >> np.arange(_BITS) & 1).repeat(16, axis=1) * 255
    rows = (np.vstack([np.tile(row, (32, 1)), rng.integers(96, 160, (32, 128))]) for row in bits)
    return [Image.fromarray(one.astype(np.uint8)).convert("RGB") for one in rows]


def number_in(picture):
    grey = picture.convert("L")
    return sum((grey.getpixel((16 * bit + 8, 16)) > 127) << bit for bit in range(_BITS))


def cut_off(path, share):
    data = path.read_bytes()
    path.write_bytes(data[: int(len(data) * share)])
    return path
