"""The TRIPOD+AI checklist (Collins et al. 2024), paraphrased, with the location of each item."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from riskflock.report.document import Chart, Paragraph, ReportTable, Section

AUTHORS_TEXT = "To be completed by the authors"
NO_SITE_TEXT = "Not assessed: specify --site, or justify the omission"
NO_SUBGROUP_TEXT = "Not assessed: specify --subgroup, or justify the omission"
EXTERNAL_TEXT = "Not part of this study: see riskflock validate"


class Location(NamedTuple):
    """A part of the report: its `label` for readers, and its HTML id."""

    label: str
    anchor: str


class ChecklistItem(NamedTuple):
    """One item of the checklist.

    `remainder` is what the authors must add to the part of the report that answers it. `absence`
    is shown if no part does.
    """

    number: str
    topic: str
    remainder: str | None = None
    absence: str = AUTHORS_TEXT


CHECKLIST = (
    ChecklistItem("1", "Title: study type, target population and outcome"),
    ChecklistItem("2", "Abstract"),
    ChecklistItem("3a", "Clinical context and rationale"),
    ChecklistItem("3b", "Target population and intended use"),
    ChecklistItem("3c", "Known health inequalities between groups"),
    ChecklistItem("4", "Objectives"),
    ChecklistItem("5a", "Data sources, and the rationale for them"),
    ChecklistItem("5b", "Dates of recruitment and follow-up"),
    ChecklistItem("6a", "Setting and centres"),
    ChecklistItem("6b", "Eligibility criteria", "the criteria applied to the source data"),
    ChecklistItem("6c", "Treatments received, and how they were handled"),
    ChecklistItem("7", "Data preparation and quality checks", "any earlier processing"),
    ChecklistItem("8a", "Outcome and time horizon", "its definition and timing"),
    ChecklistItem("8b", "Outcome assessors"),
    ChecklistItem("8c", "Blinding of outcome assessment"),
    ChecklistItem("9a", "Choice of candidate predictors", "the rationale"),
    ChecklistItem("9b", "Method and timing of predictor measurement"),
    ChecklistItem("9c", "Assessors of subjective predictors"),
    ChecklistItem("10", "Sample size justification"),
    ChecklistItem("11", "Handling of missing data"),
    ChecklistItem("12a", "Partitioning and use of the data"),
    ChecklistItem("12b", "Coding and transformation of predictors"),
    ChecklistItem("12c", "Model types, tuning and internal validation"),
    ChecklistItem("12d", "Handling of heterogeneity between centres", absence=NO_SITE_TEXT),
    ChecklistItem("12e", "Performance measures and plots"),
    ChecklistItem("12f", "Model updating", absence=EXTERNAL_TEXT),
    ChecklistItem("12g", "Calculation of predictions for evaluation"),
    ChecklistItem("13", "Correction for class imbalance"),
    ChecklistItem(
        "14", "Assessment of fairness", "the rationale for the subgroups", NO_SUBGROUP_TEXT
    ),
    ChecklistItem("15", "Model output and thresholds", "the threshold's rationale"),
    ChecklistItem("16", "Differences between training and evaluation data"),
    ChecklistItem("17", "Ethical approval and consent"),
    ChecklistItem("18a", "Funding"),
    ChecklistItem("18b", "Conflicts of interest"),
    ChecklistItem("18c", "Availability of the protocol"),
    ChecklistItem("18d", "Registration"),
    ChecklistItem("18e", "Data availability"),
    ChecklistItem("18f", "Code availability", "where the settings are deposited"),
    ChecklistItem("19", "Patient and public involvement"),
    ChecklistItem("20a", "Participant flow"),
    ChecklistItem("20b", "Participant characteristics and missing data"),
    ChecklistItem(
        "20c", "Comparison of the evaluation and development cohorts", absence=EXTERNAL_TEXT
    ),
    ChecklistItem("21", "Participants and events in each analysis"),
    ChecklistItem("22", "Full model specification", "how to obtain it"),
    ChecklistItem("23a", "Performance with confidence intervals"),
    ChecklistItem(
        "23b", "Heterogeneity in performance between centres or groups", absence=NO_SUBGROUP_TEXT
    ),
    ChecklistItem("24", "Results of model updating", absence=EXTERNAL_TEXT),
    ChecklistItem("25", "Interpretation", "a comparison with other studies"),
    ChecklistItem("26", "Limitations", "those of the data and the design"),
    ChecklistItem("27a", "Handling of poor-quality or missing input in use"),
    ChecklistItem("27b", "User interaction and required expertise"),
    ChecklistItem("27c", "Future research"),
)
NOTE = "The items are paraphrased. Journals require the official checklist (BMJ 2024;385:e078378)."


def build_tripod_section(sections: Sequence[Section]) -> Section:
    """Return the checklist, with a link to the part of `sections` that declares each item."""
    locations = {
        number: location for numbers, location in _iter_locations(sections) for number in numbers
    }
    rows = []
    links: list[str | None] = []
    for item in CHECKLIST:
        location = locations.get(item.number)
        text = location.label if location else item.absence
        if location and item.remainder:
            text += f"; the authors must add {item.remainder}"
        rows.append([item.number, item.topic, text])
        links.append(location.anchor if location else None)
    caption = "Location of each TRIPOD+AI item in this report."
    columns = ["Item", "Topic", "Location"]
    table = ReportTable("TRIPOD+AI", caption, columns, rows, NOTE, text_column_count=3, links=links)
    return Section("tripod", "TRIPOD+AI", [table])


def _iter_locations(sections: Sequence[Section]) -> Iterator[tuple[Sequence[str], Location]]:
    """Yield the item numbers and the location of each section, paragraph, table and figure."""
    table_count = 0
    chart_count = 0
    for section in sections:
        yield section.checklist_items, Location(section.title, section.anchor)
        for block in section.blocks:
            match block:
                case Paragraph():
                    label = block.heading
                case ReportTable():
                    table_count += 1
                    label = f"Table {table_count}"
                case Chart():
                    chart_count += 1
                    label = f"Figure {chart_count}"
                case _:
                    continue
            yield block.checklist_items, Location(f"{section.title}, {label}", block.anchor)
