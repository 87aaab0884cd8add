"""What keeping features in 8 bits does to the labels, beside the same features in 32."""

import tempfile
from pathlib import Path
from unittest.mock import patch

import manyshot
from benchmarks.common import parser, print_table, truth_of
from manyshot.encoders.encoder import Encoder
from manyshot.encoders.tower import Stage
from manyshot.store.packing import pack, unpack

LOAD = Encoder.load


def load_rounded(encoder, keys, stage=Stage.LAST):
    found = LOAD(encoder, keys, stage)
    if encoder.lens:
        return found
    return unpack(zip(found, pack(found.values(), 8), strict=True))


def labels_of(folder, model, store):
    table = manyshot.label(folder / "test", folder / "examples", model=model, store=store).table
    return dict(zip(map(Path, table.image), table.label, strict=True))


def main():
    arguments = parser(__doc__)
    arguments.add_argument("sets", nargs="*", help="by default, all")
    arguments.add_argument("--model", default="local:fast")
    given, rows = arguments.parse_args(), []
    for name in given.sets or sorted(path.parent.name for path in given.data.glob("*/truth.csv")):
        truth = truth_of(folder := given.data / name)
        with (
            tempfile.TemporaryDirectory() as store,
            patch("manyshot.encoders.encoder._bits", lambda *_: 32),
        ):
            exact = labels_of(folder, given.model, store)
            with patch.object(Encoder, "load", load_rounded):
                rounded = labels_of(folder, given.model, store)
        right = [sum(found[path] == truth[path] for path in truth) for found in (exact, rounded)]
        changed = sum(exact[path] != rounded[path] for path in truth)
        rows.append([name, len(truth), *(f"{count / len(truth):.1%}" for count in right), changed])
    print_table(["Set", "Images", "32 bits", "8 bits", "Labels changed"], rows)


if __name__ == "__main__":
    main()
