"""Asking "Is this a new class?" about each group of images that resemble no example.

Yes is an ordinary decision about the images that were shown, and then a Relabel.
"""

from manyshot.core.errors import InputError
from manyshot.core.summary import Json
from manyshot.labels.review_record import Step
from manyshot.review.session import Session
from manyshot.review.showing import MOST_AT_ONCE, cards


def unfamiliar_group(session: Session, group: int) -> Json:
    """The most typical of a group's images that no person has labelled, and how many it has."""
    numbers = session.open_groups().get(group)
    if numbers is None:
        raise InputError("That group has been answered, or a new run has not found it again.")
    return {"cards": cards(session, numbers[:MOST_AT_ONCE].tolist()), "total": len(numbers)}


def dismiss_group(session: Session, numbers: list[int]) -> None:
    """Remember, as one step to undo, that the group of these images is no new class."""
    session.require_fresh(*numbers)
    images = session.groups.images_of(numbers)
    if not images:
        raise InputError("These images are in no group any more.")
    session.history.record.dismissed.append(images)
    step = Step(summary="your answer that a group is no new class", dismissed=images)
    session.history.add(step, [session.view.tab])
    session.revisions.note(session.view, [])
