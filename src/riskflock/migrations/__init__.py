"""Every conversion from an older stored format. Files are converted as they are read."""

from riskflock.migrations.files import (
    get_format_1_pipeline_path,
    read_cohort_summary,
    read_pipeline_operations,
    read_stored_model,
)

__all__ = [
    "get_format_1_pipeline_path",
    "read_cohort_summary",
    "read_pipeline_operations",
    "read_stored_model",
]
