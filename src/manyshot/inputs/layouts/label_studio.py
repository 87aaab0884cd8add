"""Label Studio's JSON: a list of tasks, each with its `data`, annotations and predictions."""

from collections.abc import Iterator
from typing import Any

from manyshot.core.options import ReadSettings
from manyshot.core.task import HUMAN, Labels
from manyshot.core.wording import abridged
from manyshot.images.signatures import has_image_suffix
from manyshot.inputs.labelled import MODEL
from manyshot.inputs.layouts.exports import Entry, Export, JsonFile
from manyshot.inputs.tables.doubts import Doubt, logger, ways_with
from manyshot.inputs.tables.headers import HEADINGS, position_of, positions
from manyshot.inputs.tables.values import as_names

Json = dict[str, Any]

_OF_A_REGION = {"x", "points", "rle"}


class LabelStudio(Export):
    """An annotation is a person's label. A task with none has its prediction, as a model's."""

    kind = "Label Studio choices"

    def accepts(self, source: object) -> bool:
        tasks = source.content if isinstance(source, JsonFile) else None
        first = tasks[0] if isinstance(tasks, list) and tasks else None
        return isinstance(first, dict) and isinstance(first.get("data"), dict) and _is_task(first)

    def entries(self, source: JsonFile, settings: ReadSettings, labelled: bool) -> Iterator[Entry]:
        key = _image_key(source, settings.image_column)
        if not labelled:
            yield from (Entry(_image(task, key)) for task in source.content)
            return
        control, disputed = _control(source, settings), 0
        for task in source.content:
            by_people = _annotations(task)
            disputed += len({frozenset(_choices(one, control)) for one in by_people}) > 1
            if not (answers := by_people or _predictions(task)):
                yield Entry(_image(task, key))
                continue
            model = str(task["data"].get("source") or answers[-1].get("model_version") or MODEL)
            has_regions = any(_OF_A_REGION & {*value} for _, value in _results(answers[-1]))
            names = _choices(answers[-1], control)
            yield Entry(_image(task, key), names, HUMAN if by_people else model, has_regions)
        if disputed:
            logger.warning(
                "%s has %d tasks whose annotations disagree; each takes the one marked as ground "
                "truth, or else the latest.",
                *(source.path, disputed),
            )


def _is_task(record: Json) -> bool:
    """A table's row may have a `data` column too, but then its image is beside that."""
    return bool(record.keys() & {"annotations", "completions", "predictions"}) or not positions(
        record, HEADINGS["image"]
    )


def _image(task: Json, key: str) -> Any:
    """An export by manyshot names the original, where it shows a picture of it."""
    data = task["data"]
    return data.get("manyshot_image") or data["image" if key == "manyshot_image" else key]


def _image_key(source: JsonFile, named: str | None) -> str:
    data = source.content[0]["data"]
    keys = list(data)
    if named and (found := position_of(named, keys)) is not None:
        return str(keys[found])
    fitting = [keys[at] for at in positions(keys, HEADINGS["image"])[:1]] or [
        key for key in keys if len(keys) == 1 or has_image_suffix(str(data[key]))
    ]
    if len(fitting) != 1:
        raise Doubt(
            f"The tasks of {source.path} have {abridged(keys)}.",
            ways_with("image_column", keys),
            otherwise="Name the image with --image-column.",
        )
    return str(fitting[0])


def _control(source: JsonFile, settings: ReadSettings) -> str | None:
    """The name of the one `Choices` or `Taxonomy` tag that gives the labels."""
    answers = (a for task in source.content for a in _annotations(task) or _predictions(task))
    names = list(dict.fromkeys(n for a in answers for n, value in _results(a) if _chosen(value)))
    if (named := settings.label_column) and (found := position_of(named, names)) is not None:
        return names[found]
    if len(names) > 1:
        cause = f"{source.path} answers several questions: {abridged(names)}."
        raise Doubt(cause, ways_with("label_column", names))
    return names[0] if names else None


def _annotations(task: Json) -> list[Json]:
    """The one that counts comes last."""
    given = task.get("annotations") or task.get("completions") or []
    kept = [one for one in given if not (one.get("was_cancelled") or one.get("skipped"))]
    return sorted(kept, key=lambda one: (bool(one.get("ground_truth")), str(one.get("updated_at"))))


def _predictions(task: Json) -> list[Json]:
    """An export may give only their numbers."""
    return [one for one in task.get("predictions") or [] if isinstance(one, dict)]


def _results(answer: Json) -> list[tuple[str, Json]]:
    return [(str(r.get("from_name")), r["value"]) for r in answer["result"] or [] if "value" in r]


def _choices(answer: Json, control: str | None) -> Labels:
    values = (value for name, value in _results(answer) if name == control)
    return tuple(name for value in values for name in _chosen(value))


def _chosen(value: Json) -> Labels:
    if _OF_A_REGION & {*value}:
        return ()
    return as_names(value.get("choices") or [path[-1] for path in value.get("taxonomy", ())])
