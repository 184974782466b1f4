"""The report of a registered model's drift on rows without outcomes."""

from collections.abc import Sequence
from dataclasses import dataclass

from riskflock.report.document import Conclusion, ConclusionList, Document, Section
from riskflock.report.drift import build_drift_section, describe_drift
from riskflock.report.sections.methods import describe_software
from riskflock.stats.profile import Drift
from riskflock.utils.formatting import format_count, format_list

MIN_BATCH_PATIENTS = 10  # the statistics of a smaller batch would describe individual patients
MIN_MISSING_CHANGE = 0.05  # a smaller change in the fraction of missing values is not listed


@dataclass(frozen=True)
class MonitoringResults:
    """The drift of one batch of rows.

    Attributes
    ----------
    subject : the registered name and version.
    row_count, patient_count : the size of the batch within the study's population.
    excluded_count : the number of further rows, which the study's filters exclude.
    predictor_drift, prediction_drift : empty with fewer than `MIN_BATCH_PATIENTS` patients.
    """

    subject: str
    table_name: str
    row_count: int
    patient_count: int
    excluded_count: int
    predictor_drift: Sequence[Drift] = ()
    prediction_drift: Sequence[Drift] = ()

    @property
    def drifts(self) -> list[Drift]:
        """The drift of the predictions, and then of the predictors."""
        return [*self.prediction_drift, *self.predictor_drift]

    def list_variables(self, size: str) -> list[str]:
        """Return the names of the predictions and predictors whose drift has `size`."""
        return [drift.name for drift in self.drifts if drift.size == size]


def build_monitoring_conclusions(results: MonitoringResults) -> list[Conclusion]:
    """Return the conclusions on the predictors, the predictions and the missing values."""
    if results.drifts:
        conclusions = describe_drift(results.predictor_drift, results.prediction_drift)
        conclusions.append(_describe_missing_values(results.predictor_drift))
    else:
        statement = f"Drift was not assessed: there are fewer than {MIN_BATCH_PATIENTS} patients."
        details = "Their statistics would describe individuals. Combine several batches."
        conclusions = [Conclusion(statement, details)]
    if results.excluded_count:
        excluded_rows = format_count(results.excluded_count, "row")
        conclusions.append(Conclusion(f"The study's filters excluded {excluded_rows}."))
    return conclusions


def build_monitoring_report(results: MonitoringResults) -> Document:
    """Return the report of one batch."""
    conclusions = ConclusionList(build_monitoring_conclusions(results))
    sections = [Section("verdict", "Conclusions", [conclusions])]
    if not results.drifts:
        return Document(f"{results.subject}, monitored", "The batch is too small.", sections)
    batch_size = format_count(results.row_count, "row")
    if results.patient_count < results.row_count:
        batch_size += f" of {format_count(results.patient_count, 'patient')}"
    methods = (
        f"The registered model, {results.subject}, was applied without modification to "
        f"{batch_size}. No outcome was read, so this report does not measure performance: drift "
        "is a reason to validate the model again, and its absence does not show that the model is "
        "still accurate."
    )
    sections += [
        build_drift_section(results.predictor_drift, results.prediction_drift, "this batch"),
        Section("methods", "Methods", [methods, describe_software()]),
    ]
    return Document(
        f"{results.subject}, monitored on {results.table_name}",
        f"Drift from the development cohort in {batch_size}.",
        sections,
    )


def _describe_missing_values(predictor_drift: Sequence[Drift]) -> Conclusion:
    predictor_count = len(predictor_drift)
    current = sum(drift.gaps for drift in predictor_drift) / predictor_count
    previous = sum(drift.gaps_before for drift in predictor_drift) / predictor_count
    changed_names = [
        drift.name
        for drift in predictor_drift
        if drift.size != "none" and abs(drift.gaps - drift.gaps_before) >= MIN_MISSING_CHANGE
    ]
    return Conclusion(
        f"{current:.1%} of values are missing, against {previous:.1%} in development.",
        f"The proportion changed in {format_list(changed_names)}." if changed_names else "",
    )
