"""The `demo` job: accuracy against the number of examples, on scikit-learn's digits."""

from collections.abc import Iterator
from typing import Any

from PIL import Image

from manyshot.core.items import Item
from manyshot.core.options import Options
from manyshot.core.progress import Progress
from manyshot.core.task import Example, Task
from manyshot.inputs.sampling import take_shots
from manyshot.jobs.run import run_plan
from manyshot.jobs.score import outcomes_of
from manyshot.labelers.factory import LabelerFactory
from manyshot.stats.metrics import scores
from manyshot.store import Store

SHOTS = (0, 1, 3, 6)
_TESTS_PER_CLASS = 6
_EDGE = 64


def digits() -> Iterator[tuple[Image.Image, str]]:
    """UCI's handwritten digits (Alpaydin and Kaynak, 1998), enlarged from 8 by 8 pixels."""
    from sklearn.datasets import load_digits

    data = load_digits()
    for ink, digit in zip(data.images, data.target, strict=True):
        image = Image.fromarray((255 - ink * 255 / 16).astype("uint8"))
        yield image.resize((_EDGE, _EDGE), Image.Resampling.BICUBIC), f"digit {digit}"


def demo_job(options: Options, progress: Progress) -> list[dict[str, Any]]:
    everything = [Example(Item(image), (name,)) for image, name in digits()]
    task = Task(tuple(sorted({example.labels[0] for example in everything})))
    half = len(everything) // 2
    tests = take_shots(task, everything[half:], _TESTS_PER_CLASS, options.seed)
    points = []
    with Store(options.store) as store:
        labeler = LabelerFactory(store, job="demo").build(options)
        for shots in SHOTS:
            examples = take_shots(task, everything[:half], shots, options.seed)
            plan = labeler.plan(task, examples, [test.item for test in tests])
            run = run_plan(plan, len(tests), progress, f"{shots} examples a class")
            if run.stopped_by:
                raise run.stopped_by
            score = scores(outcomes_of(task, tests, run.predictions), options.seed)
            points.append(run.summary() | score | {"shots": shots})
    return points
