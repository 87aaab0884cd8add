"""The manyshot command, with every image sent through every stage of every encoder.

Its first argument is a file, to which it writes how many stages the encoders ran in all.
"""

import atexit
import runpy
import sys
from pathlib import Path

from manyshot.encoders.onnx_tower import OnnxTower
from manyshot.labelers.local.routing import Route

_cheapest, _encode_images, stages = Route.cheapest, OnnxTower.encode_images, []


def whole_route(whole, *arguments):
    _cheapest(whole, *arguments)  # A user's run takes the time to choose.
    return Route(whole)


def encode_images(*arguments):
    found = _encode_images(*arguments)
    stages.append(sum(map(len, found.values())))
    return found


if __name__ == "__main__":
    Route.cheapest, OnnxTower.encode_images = whole_route, encode_images
    file = Path(sys.argv.pop(1))
    atexit.register(lambda: file.write_text(str(sum(stages))))
    runpy.run_module("manyshot", run_name="__main__")
