"""Running work on Ray Data to its end, though some items may kill their workers."""

import pickle
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from manyshot.errors import ManyshotError, ModelError, first_sentence
from manyshot.items import Item
from manyshot.streams import chunks

Job = tuple[Any, Item]
"""An item, after whatever else the work needs to know of it."""

_MOST_LOST_TASKS = 40


@dataclass(frozen=True)
class Actors:
    """Workers that each call `make` once, and then keep what it returns to do their tasks with."""

    make: Callable[[], Callable[[Sequence[Job]], Any]]
    gpus: int


@dataclass(frozen=True)
class Fatal:
    """A job whose worker died twice when it had company, and again when it had none."""

    job: Job


def map_on_ray(
    work: Callable[[Sequence[Job]], Any] | Actors, jobs: Sequence[Job], in_a_task: int
) -> Generator[Any, None, None]:
    """What `work` makes of each task's jobs, in any order, and last of all any that are `Fatal`."""
    for alone in (False, True):
        unfinished = dict(enumerate(chunks(jobs, 1 if alone else in_a_task)))
        with closing(_run(work, unfinished, alone)) as results:
            yield from results
        jobs = [job for task in unfinished.values() for job in task]
    yield from map(Fatal, jobs)


def _run(work: Any, unfinished: dict[int, list[Job]], alone: bool) -> Generator[Any, None, None]:
    """Takes each task out of `unfinished` as its result comes."""
    import pyarrow as pa
    import ray.data

    if not unfinished:
        return
    blocks = [pa.table({"number": [n], "jobs": [pickle.dumps(t)]}) for n, t in unfinished.items()]
    dataset, results = ray.data.from_arrow(blocks), None
    dataset.context.max_errored_blocks = _MOST_LOST_TASKS
    try:
        results = _mapped(dataset, work, len(blocks), alone)
        for row in results.iter_rows():
            if isinstance(result := pickle.loads(row["result"]), ManyshotError):
                raise result
            del unfinished[row["number"]]
            yield result
    except ray.exceptions.RayError as error:
        cause = first_sentence(getattr(error, "cause", None) or error)
        where = next((f", from {jobs[0][1].name} on" for jobs in unfinished.values()), "")
        raise ModelError(
            f"Ray could not finish{where}: {cause}. The same command goes on."
        ) from error
    finally:
        # After Ctrl-C, Ray Data would go on until collected. It has no public way to stop.
        if executor := getattr(results, "_current_executor", None):
            executor.shutdown(force=True)


def _mapped(dataset: Any, work: Any, tasks: int, alone: bool) -> Any:
    """Left to itself, Ray Data retries the task of a dead worker for ever."""
    import ray.data

    retries = 0 if alone else 1
    if not isinstance(work, Actors):
        return dataset.map(_do, fn_args=[work], max_retries=retries)
    # A task that waits behind a fatal one is lost with it.
    queue = 1 if alone else None
    return dataset.map(
        _Actor,
        fn_constructor_args=[work.make],
        compute=ray.data.ActorPoolStrategy(
            min_size=1, max_size=tasks, max_tasks_in_flight_per_actor=queue
        ),
        num_cpus=1,
        num_gpus=work.gpus,
        max_task_retries=retries,
    )


class _Actor:
    def __init__(self, make: Callable[[], Any]) -> None:
        self._work = make()

    def __call__(self, row: dict[str, Any]) -> dict[str, Any]:
        return _do(row, self._work)


def _do(row: dict[str, Any], work: Callable[[Sequence[Job]], Any]) -> dict[str, Any]:
    """An error goes back as a value, so that it arrives whole and is not taken for a death."""
    try:
        result = work(pickle.loads(row["jobs"]))
    except ManyshotError as error:
        result = error
    except Exception as error:
        result = ModelError(f"A Ray worker failed: {first_sentence(error)}.")
    return {"number": row["number"], "result": pickle.dumps(result)}
