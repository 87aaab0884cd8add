"""A job's prompt as it follows its server's limits, with what is said to the user about that."""

import logging
from contextlib import suppress

from manyshot.core.errors import DoesNotFit, InputError
from manyshot.core.prompt import Picture
from manyshot.labelers.prompted.grids import Grid
from manyshot.labelers.prompted.planning.server_limits import ServerLimits
from manyshot.labelers.prompted.planning.sizing import PromptSizer, SizedPrompt
from manyshot.labelers.prompted.sending.cuts import Send, TokenProbe
from manyshot.labelers.prompted.sending.sender import LimitMet
from manyshot.providers.model import Model
from manyshot.store import Store

logger = logging.getLogger(__name__)

_MOST_RESIZES = 10
_LARGEST_GRID = 5


class AdaptivePrompt:
    """Holds the sized prompt in use, the limits known, and the probe that measures the server."""

    def __init__(self, sizer: PromptSizer, model: Model, store: Store) -> None:
        self._sizer, self._resizes = sizer, 0
        self.sized = sizer.first()
        self.limits = ServerLimits(model, store)
        self._typical = _typical_picture(self.sized)
        style = self.sized.builder.style
        self.probe = TokenProbe(model, sizer.estimator, style, self._typical, store)
        self._remembered = ""

    def apply_remembered_limits(self) -> None:
        """If nothing fits them the server is asked afresh, as they may have been raised."""
        if not self.limits.stated:
            return
        try:
            before, self.sized = self.sized, self._sizer.within(self.limits, self.sized)
        except DoesNotFit:
            self.limits.forget()
            return
        if _outline(before) != _outline(self.sized):
            self._remembered = f"The server has stated a limit of {self.limits.describe()}."

    def mention(self) -> None:
        if self._remembered:
            logger.info("%s%s", self._remembered, self.limits.how_to_lift())
        self._sizer.mention(self.sized)

    def resize(self, met: LimitMet, send: Send) -> None:
        """Raises `DoesNotFit` if no prompt is left that the server could take."""
        estimator, before, request = self._sizer.estimator, self.sized, met.request
        self._resizes += 1
        if self._typical and self._sizer.may_repack:
            with suppress(InputError):  # The image size leaves no room for such a grid.
                grid = Grid(_LARGEST_GRID, before.builder.image_size).picture([self._typical])
                self.probe.learn_larger(send, grid)
        size = estimator.whole(request.prompt)
        self.limits.rule_out(met.failure, size, request.max_output_tokens)
        remedy = self.limits.how_to_lift()
        cause = str(met).removesuffix(remedy)  # A silent cut comes with its remedy.
        try:
            if self._resizes > _MOST_RESIZES:
                raise DoesNotFit("Smaller requests failed too; lower --shots or --image-size.")
            self.sized = self._sizer.within(self.limits, before)
        except DoesNotFit as error:
            raise DoesNotFit(f"{cause} {error}{remedy}") from met
        logger.warning(
            "%s Going on within %s, in batches of %d.%s",
            *(cause, self.limits.describe(), self.sized.batch_size, remedy),
        )
        if _outline(before)[:2] != _outline(self.sized)[:2]:
            self._sizer.mention(self.sized)


def _outline(sized: SizedPrompt) -> tuple[object, ...]:
    return sized.packing, sized.shots, sized.batch_size


def _typical_picture(sized: SizedPrompt) -> Picture | None:
    """Of the median size, and an example if there is one."""
    subjects = [shown.subject for shown in sized.builder.shown] or sized.sizer.sample
    pictures = [subject for subject in subjects if isinstance(subject, Picture)]
    pictures.sort(key=lambda picture: picture.width * picture.height)
    return pictures[len(pictures) // 2] if pictures else None
