"""The settings that `tune` compares: each model at every combination of a few options."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import product
from typing import Any

from manyshot.core.errors import DoesNotFit, InputError
from manyshot.core.grid_sizes import side_of
from manyshot.core.options import Options
from manyshot.core.task import Example, Task
from manyshot.core.wording import flag
from manyshot.images.comparing import usual_edge
from manyshot.inputs.sampling import most_shots, take_shots
from manyshot.labelers.factory import is_local
from manyshot.papers.studies.trials import Trial, TrialRunner

Axes = Mapping[str, Sequence[Any]]
"""Values to try, by the option's name. None stands for the option's default."""

_MOST_USUAL_SHOTS = 50
_SMALLEST_EDGE = 64


def candidates(
    runner: TrialRunner, task: Task, model: Options, asked: Axes, pool: Sequence[Example]
) -> list[Trial]:
    """Trials with no tests yet. Their tags are the options that they set."""
    if is_local(model.model):
        return [Trial({"model": model.model}, model, (), pool)]
    axes = {**_usual_axes(runner, task, model, pool), **asked}
    trials = []
    for values in product(*axes.values()):
        setting = {n: value for n, value in zip(axes, values, strict=True) if value is not None}
        if "collage" in setting and setting.get("batch_size", 0) % side_of(setting["collage"]) ** 2:
            continue  # A batch holds whole grids.
        try:
            shown = take_shots(task, pool, setting["shots"], model.seed)
        except InputError as error:
            raise InputError(f"{str(error).rstrip('.')} once the tests are held out.") from error
        trials.append(Trial({"model": model.model} | setting, model.changed(**setting), (), shown))
    if not trials:
        raise InputError("No --batch-size is a multiple of the cells in a --collage.")
    return trials


def described(trial: Trial) -> str:
    """As its flags, such as `openai:gpt --shots 5`."""
    model, *others = trial.tags.items()
    return " ".join([model[1], *(f"{flag(name)} {value}" for name, value in others)])


def _usual_axes(runner: TrialRunner, task: Task, model: Options, pool: Sequence[Example]) -> Axes:
    most = 0
    with suppress(DoesNotFit):
        # With a full batch of queries, as a real run would have.
        fitted = runner.fitted_shots(task, Trial({}, model, pool, pool))
        most = min(fitted, most_shots(pool)[0], _MOST_USUAL_SHOTS)
    edge = usual_edge([example.item for example in pool])
    half = min(edge, model.image_size) // 2
    return {
        "shots": sorted({0, math.ceil(most / 5), most}),
        "batch_size": [None, 10],
        "image_size": [None, half] if half >= _SMALLEST_EDGE else [None],
        "collage": [None, "2x2"] if edge and model.style == "compact" else [None],
    }
