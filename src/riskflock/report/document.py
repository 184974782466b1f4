"""A report's content, independent of its rendering as HTML, Word, a workbook and images."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from riskflock.report.panels import Panel

# riskflock replaces, deletes and logs only the figure files with these names.
CHART_NAMES = (
    "roc",
    "precision_recall",
    "calibration",
    "decision_curve",
    "risk_by_outcome",
    "errors",
    "differences",
    "references",
    "predictor_count",
    "stability",
    "flow",
    "drift",
    "importance",
    "partial_dependence",
    "swarm_fitness",
    "training_loss",
    "tuning",
    "setting_importance",  # never drawn, but a rerun must delete an earlier release's file
)


@dataclass(frozen=True)
class ReportTable:
    """A table of formatted cells.

    Attributes
    ----------
    name : the name of its sheet in the workbook.
    text_column_count : the number of leading columns that contain text; the rest are numeric.
    links : for each row, the anchor of the element that its last cell links to.
    navigation_label : the text of its entry in the page's navigation, if it has one.
    checklist_items : the numbers of the TRIPOD+AI items that it answers.
    """

    name: str
    caption: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    text_column_count: int = 1
    links: Sequence[str | None] = ()
    navigation_label: str = ""
    checklist_items: Sequence[str] = ()

    @property
    def anchor(self) -> str:
        """Its HTML id."""
        return _make_anchor("table", self.name)


@dataclass(frozen=True)
class Chart:
    """A figure. `name` is the stem of its files, and is one of `CHART_NAMES`."""

    name: str
    caption: str
    panels: Sequence[Panel]
    checklist_items: Sequence[str] = ()

    @property
    def anchor(self) -> str:
        """Its HTML id."""
        return f"figure-{self.name}"


@dataclass(frozen=True)
class Paragraph:
    """A paragraph with a run-in `heading`, which answers the TRIPOD+AI `checklist_items`."""

    heading: str
    text: str
    checklist_items: Sequence[str] = ()

    @property
    def anchor(self) -> str:
        """Its HTML id."""
        return _make_anchor("paragraph", self.heading)


def _make_anchor(prefix: str, name: str) -> str:
    return f"{prefix}-{re.sub(r'\W+', '-', name.lower())}"


class Conclusion(NamedTuple):
    """A one-sentence `statement`, and the `details` that support it."""

    statement: str
    details: str = ""


@dataclass(frozen=True)
class ConclusionList:
    """A highlighted list of conclusions."""

    items: Sequence[Conclusion]


@dataclass(frozen=True)
class CodeBlock:
    """Preformatted text."""

    text: str


# A string is a paragraph without a heading.
type Block = str | Paragraph | ReportTable | Chart | ConclusionList | CodeBlock


@dataclass(frozen=True)
class Section:
    """A titled sequence of blocks. `anchor` is its HTML id.

    `checklist_items` are the TRIPOD+AI items that it answers as a whole.
    """

    anchor: str
    title: str
    blocks: Sequence[Block]
    checklist_items: Sequence[str] = ()


@dataclass(frozen=True)
class Document:
    """A whole report."""

    title: str
    subtitle: str
    sections: Sequence[Section]

    def find_blocks[T](self, block_type: type[T]) -> Iterator[T]:
        """Yield each block that is an instance of `block_type`, in order."""
        for section in self.sections:
            for block in section.blocks:
                if isinstance(block, block_type):
                    yield block
