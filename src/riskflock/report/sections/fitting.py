"""The selected hyperparameters, and the loss curves of tuning and training."""

from collections import Counter
from collections.abc import Sequence

from riskflock.model_selection.records import ModelRecord
from riskflock.report.data import ReportData
from riskflock.report.document import Block, Chart, ReportTable, Section
from riskflock.report.history import (
    build_swarm_panel,
    build_training_panel,
    build_tuning_panel,
    list_fits,
)
from riskflock.report.sections.model_methods import format_hyperparameters

TRIAL_STATES = ("complete", "pruned", "failed")
ALL_FITS = "all fits (each validation split, and the final model)"


def build_fitting_section(study: ReportData) -> Section:
    """Return the table of hyperparameters, and those loss curves that the models have."""
    records = list(study.records.values())
    blocks: list[Block] = [_build_hyperparameter_table(records)]
    if panel := build_swarm_panel(records):
        caption = (
            "Lowest training loss during the swarm's search for initial network weights: mean and "
            f"range over {ALL_FITS}."
        )
        blocks.append(Chart("swarm_fitness", caption, [panel]))
    if panel := build_training_panel(records):
        caption = f"Training loss during back-propagation: mean and range over {ALL_FITS}."
        blocks.append(Chart("training_loss", caption, [panel]))
    if panel := build_tuning_panel(records, study.outcome.loss_metric):
        caption = (
            f"Lowest inner cross-validation loss up to each tuning trial: mean over {ALL_FITS}. "
            "These losses were used to select the hyperparameters, so they are optimistically "
            "biased and should not be reported as performance."
        )
        blocks.append(Chart("tuning", caption, [panel]))
    return Section("fitting", "Model fitting", blocks)


def _build_hyperparameter_table(records: Sequence[ModelRecord]) -> ReportTable:
    rows = []
    note = f"The last three columns count tuning trials over {ALL_FITS}."
    for record in records:
        state_counts = Counter[str](
            trial.state for fit in list_fits(record) for trial in fit.trials
        )
        counts = [f"{state_counts[state]:,}" for state in TRIAL_STATES]
        rows.append([record.model, _format_hyperparameters(record), *counts])
        if record.failures:
            note += f" First error of {record.model}: {record.failures[0].error}"
    columns = ["Model", "Hyperparameters of the final model", *map(str.capitalize, TRIAL_STATES)]
    caption = "Hyperparameters and tuning trials."
    return ReportTable("Settings", caption, columns, rows, note, text_column_count=2)


def _format_hyperparameters(record: ModelRecord) -> str:
    values = {name: record.settings[name] for name in record.space}
    if record.threshold:
        values["threshold"] = record.threshold
    return format_hyperparameters(values) or "none"
