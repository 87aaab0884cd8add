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
from manyshot.store.notes import Notes

logger = logging.getLogger(__name__)

_MOST_RESIZES = 10
_LARGEST_GRID = 5


class AdaptivePrompt:
    """Holds the fit in use, the limits known, and the probe that measures the server."""

    def __init__(self, fitter: PromptSizer, model: Model, store: Store) -> None:
        self._fitter, self._resizes = fitter, 0
        self.fit = fitter.first()
        self.limits = ServerLimits(model, store)
        self._typical = _typical_picture(self.fit)
        style, notes = self.fit.builder.style, Notes(store, "tokens")
        self.probe = TokenProbe(model, fitter.estimator, style, self._typical, notes)
        self._remembered = ""

    def apply_remembered_limits(self) -> None:
        """If nothing fits them the server is asked afresh, as they may have been raised."""
        if not self.limits.stated:
            return
        try:
            before, self.fit = self.fit, self._fitter.within(self.limits, self.fit)
        except DoesNotFit:
            self.limits.forget()
            return
        if _outline(before) != _outline(self.fit):
            self._remembered = f"The server has stated a limit of {self.limits.describe()}."

    def mention(self) -> None:
        if self._remembered:
            logger.info("%s%s", self._remembered, self.limits.how_to_lift())
        self._fitter.mention(self.fit)

    def resize(self, met: LimitMet, send: Send) -> None:
        """Raises `DoesNotFit` if no prompt is left that the server could take."""
        estimator, before, request = self._fitter.estimator, self.fit, met.request
        self._resizes += 1
        if self._typical and self._fitter.may_repack:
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
            self.fit = self._fitter.within(self.limits, before)
        except DoesNotFit as error:
            raise DoesNotFit(f"{cause} {error}{remedy}") from met
        logger.warning(
            "%s Going on within %s, in batches of %d.%s",
            *(cause, self.limits.describe(), self.fit.batch_size, remedy),
        )
        if _outline(before)[:2] != _outline(self.fit)[:2]:
            self._fitter.mention(self.fit)


def _outline(fit: SizedPrompt) -> tuple[object, ...]:
    return fit.packing, fit.shots, fit.batch_size


def _typical_picture(fit: SizedPrompt) -> Picture | None:
    """Of the median size, and an example if there is one."""
    subjects = [shown.subject for shown in fit.builder.shown] or fit.sizer.sample
    pictures = [subject for subject in subjects if isinstance(subject, Picture)]
    pictures.sort(key=lambda picture: picture.width * picture.height)
    return pictures[len(pictures) // 2] if pictures else None
