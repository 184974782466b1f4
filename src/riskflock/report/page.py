"""report.html: one file, without scripts or external resources."""

from base64 import b64encode
from collections.abc import Mapping
from pathlib import Path
from xml.etree import ElementTree

from jinja2 import Environment, StrictUndefined

from riskflock.report.document import Document

TEMPLATE_PATH = Path(__file__).with_name("page.html")
MIN_FIGURE_SCALE = 0.78  # 9 pt text is then over 9 px


def render_html(document: Document, svg_by_name: Mapping[str, bytes]) -> bytes:
    """Return `document` as UTF-8 HTML, with each chart's image embedded from `svg_by_name`."""
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    template = environment.from_string(TEMPLATE_PATH.read_text("utf-8"))
    images = {name: b64encode(svg).decode() for name, svg in svg_by_name.items()}
    min_widths = {name: _compute_min_width(svg) for name, svg in svg_by_name.items()}
    page = template.render(document=document, images=images, min_widths=min_widths)
    return page.encode(errors="replace")


def _compute_min_width(svg: bytes) -> int:
    """Return the width, in points, below which the figure is scrolled instead of scaled."""
    width = ElementTree.fromstring(svg).attrib["width"]
    return int(MIN_FIGURE_SCALE * float(width.removesuffix("pt")))
