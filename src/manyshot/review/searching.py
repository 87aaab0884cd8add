"""The page's search, among the rows that no person has labelled."""

from collections.abc import Sequence

import numpy as np

from manyshot.core.items import Item
from manyshot.core.progress import Progress
from manyshot.core.streams import Mapped
from manyshot.core.summary import Json
from manyshot.labelers.local import LocalLabeler
from manyshot.labelers.local.search_index import Query, SearchIndex
from manyshot.review.session import Session
from manyshot.review.showing import PAGE_SIZE

_MOST_RESULTS = 20 * PAGE_SIZE


class Searcher:
    """Keeps its index until the rows get other numbers, so only the first search reads images."""

    def __init__(self, session: Session) -> None:
        self._session, self._by_edition = session, dict[int, SearchIndex]()

    def search(
        self, text: str, like: Sequence[Item], progress: Progress, labeler: LocalLabeler
    ) -> Json:
        session, query = self._session, Query(labeler, [text], like)
        with session.turn():
            table, edition = session.table, session.edition
        if edition not in self._by_edition:
            items = Mapped(table.item, table.rows)
            self._by_edition = {edition: SearchIndex(labeler, items, progress)}
        scores = self._by_edition[edition].scores(query)
        readable = np.argsort(-scores, kind="stable")[: np.isfinite(scores).sum()]
        with session.turn_on_the_rows_of(edition):
            numbers = session.row_index.unreviewed(readable)[:_MOST_RESULTS].tolist()
        return {"numbers": numbers, "text": text, "like": len(like)}
