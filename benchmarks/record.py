"""Recording a reader's answers to one of manyshot's own requests, without an API.

Without `--reply`, it saves the request as files. With it, it reads the reply as a run would, and
writes the answers to `benchmarks/recorded`.
"""

import tempfile
from pathlib import Path
from unittest.mock import patch

import manyshot
from benchmarks.common import parser, truth_of
from tests.loopback import serve

RECORDED = Path(__file__).parent / "recorded"
SOURCE = "frontier-reader"
_PACKED = {"pack_examples": "3x3", "collage": "3x3", "ask_again": 0}
# Each recording's set, its number of test images, and its options.
RECORDINGS = {
    "ham10000_compact": ("ham10000", 70, {"shots": 5}),
    "ham10000_paper": ("ham10000", 70, {"shots": 5, "style": "paper"}),
    "ham10000_collage": ("ham10000", 210, {"shots": 36, **_PACKED}),
    "ham10000_collage_similar": ("ham10000", 210, {"shots": 36, "arrange": "similar", **_PACKED}),
    "tiles_collage": ("tiles", 500, {"shots": 16, **_PACKED}),
}


def main():
    arguments = parser(__doc__)
    arguments.add_argument("name", choices=RECORDINGS)
    arguments.add_argument("--request", type=Path, help="the folder to save the request in")
    arguments.add_argument("--reply", type=Path, help="the text that the reader wrote")
    given = arguments.parse_args()
    name, count, options = RECORDINGS[given.name]
    folder, replies = given.data / name, iter([given.reply.read_text()] if given.reply else [])
    cells = 9 if "collage" in options else 1
    with (
        serve("openai", lambda _: next(replies, "")) as server,
        patch.dict("os.environ", OPENAI_API_KEY=server.key or "unused"),
        tempfile.TemporaryDirectory() as store,
    ):
        table = manyshot.label(
            list(truth_of(folder))[:count],
            folder / "examples",
            model="openai:gpt-6-luna",
            base_url=server.url,
            batch_size=-(-count // cells) * cells,
            spot_checks=False,
            save_request=given.request,
            store=store,
            **options,
        ).table
    if given.reply:
        table = table.assign(image=[Path(path).name for path in table.image], source=SOURCE)
        columns = ["image", "label", "confidence", "source"]
        table[columns].to_csv(RECORDED / f"{given.name}.csv", index=False)
        print(f"{len(server.calls)} requests; {(table.status == 'ok').sum()} of {count} answered")


if __name__ == "__main__":
    main()
