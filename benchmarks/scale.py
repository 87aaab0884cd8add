"""Time and peak memory of `label` on an empty store, for a collection and one ten times as big."""

import re
import tempfile
from pathlib import Path

from benchmarks.common import distinct_images, measured, parser, print_table
from tests.loopback.wire import Response, listen

PATHS = ("prompted", "local:fast")
TEXT = re.compile(rb'"text": ?"([^"]*)')


def answer(request):
    """Keeps nothing and looks at no image, so that the time is manyshot's own."""
    queries, images = (request.data.count(word) for word in (b"Image ", b"base64,"))
    message = {"content": "\n".join(f"{n}|Forest|90" for n in range(1, queries + 1))}
    # A count without the text would look like a prompt that was cut.
    text = sum(map(len, TEXT.findall(request.data)))
    tokens = {"prompt_tokens": 20 * images + text // 4, "completion_tokens": 5 * queries}
    return Response({"choices": [{"message": message, "finish_reason": "stop"}], "usage": tokens})


def stand_in(origin):
    """The flags for a server that gives `answer`, which spot checks would rightly stop."""
    return "--model", "compatible:x", "--base-url", f"{origin}/v1", "--no-spot-checks"


def main():
    arguments = parser(__doc__)
    arguments.add_argument("paths", nargs="*", help=f"of {', '.join(PATHS)}; by default both")
    arguments.add_argument("--images", type=int, default=20_000, help="in the smaller collection")
    given = arguments.parse_args()
    eurosat, rows = given.data / "eurosat", []
    with tempfile.TemporaryDirectory() as scratch, listen(answer) as origin:
        counts = (given.images, 10 * given.images)
        folders = [distinct_images(eurosat / "test", Path(scratch, str(n)), n) for n in counts]
        for path in given.paths or PATHS:
            model = stand_in(origin) if path == "prompted" else ("--model", path)
            runs = []
            for count, folder in zip(counts, folders, strict=True):
                with tempfile.TemporaryDirectory() as store:
                    places = ("-o", f"{scratch}/labels.csv", "--overwrite", "--store", store)
                    run = measured("label", folder, "-e", eurosat / "examples", *model, *places)
                    stored = Path(store, "store.sqlite").stat().st_size
                assert run.summary["labelled"] == count
                runs.append(run)
                time = f"{run.seconds:,.0f} s ({run.seconds / runs[0].seconds:.1f}x)"
                memory = f"{run.megabytes:,.0f} MB ({run.megabytes / runs[0].megabytes:.2f}x)"
                each = stored / (count + run.summary["examples"])
                size = f"{stored / 1e6:,.0f} MB ({each:,.0f} bytes an image)"
                rows.append([path, f"{count:,}", time, memory, size])
    print_table(["Path", "Images", "Time", "Peak memory", "Store"], rows)


if __name__ == "__main__":
    main()
