"""The task and the examples that the page gives its local labeler."""

from dataclasses import dataclass, replace

from manyshot.core.errors import InputError
from manyshot.core.options import TaskOptions
from manyshot.core.task import Example, Task
from manyshot.inputs.labelled import LabelledSet
from manyshot.inputs.task_setup import define_task, examples_for, names_in
from manyshot.labelers.local import LocalLabeler
from manyshot.review.session import Session


@dataclass(frozen=True)
class Lesson:
    """What the labeler is to learn from, taken from the session at one moment."""

    settings: TaskOptions
    sets: list[LabelledSet]
    dropped: list[str]
    """Classes that were made on the page, and have lost their last example."""

    @classmethod
    def of(cls, session: Session) -> "Lesson":
        sets, multi_label = session.example_sets(), session.multi_label
        shown = {name for one in sets for row in one.rows for name in names_in(row, multi_label)}
        unused = {*session.history.record.made_classes} - shown - session.listed.keys()
        classes = {name: session.listed.get(name, "") for name in session.classes}
        kept = {name: text for name, text in classes.items() if name not in unused}
        settings = replace(session.options, classes=kept, multi_label=multi_label)
        return cls(settings, sets, [name for name in classes if name in unused])

    def task_and_examples(self, labeler: LocalLabeler) -> tuple[Task, list[Example]]:
        if not self.sets:
            raise InputError(
                "There are no examples yet; label a few images of each class first, "
                "or start the review with --examples."
            )
        task = define_task(self.settings, self.sets)
        examples = examples_for(task, self.sets)
        lacking = sorted({*task.classes}.difference(*(example.labels for example in examples)))
        if lacking and not labeler.encoders[0].checkpoint.reads_text:
            raise InputError(
                f"{labeler.name} needs an example of every class, and {lacking[0]!r} has none; "
                "label one, or merge or delete that class on the Classes tab."
            )
        return task, examples
