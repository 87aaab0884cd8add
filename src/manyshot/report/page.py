"""A report as one HTML page. A user's words are always HTML text, for the browser to draw."""

import base64
from collections.abc import Mapping
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from manyshot.report.content import Report
from manyshot.report.drawing import without_legend
from manyshot.report.plots import Bars, Chart, Matrix


def page_of(report: Report, settings: Mapping[str, Any]) -> str:
    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    environment.tests["bars"] = lambda plot: isinstance(plot, Bars)
    environment.tests["matrix"] = lambda plot: isinstance(plot, Matrix)
    environment.filters["data_url"] = _data_url
    return environment.get_template("page.html.jinja").render(report=report, settings=settings)


def _data_url(chart: Chart) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(without_legend(chart)).decode()}"
