"""Limits on the size of an input. Each is checked before the memory is allocated."""

from riskflock.errors import RiskflockError

LIMITS = {
    "bytes": 2_000_000_000,
    "uncompressed bytes": 4_000_000_000,
    "rows": 5_000_000,
    "columns": 50_000,
    "cells": 250_000_000,
    "levels": 1_000,
}


def check_limit(unit: str, count: int, subject: str = "the table") -> None:
    """Raise `RiskflockError` about `subject` if `count` exceeds `LIMITS[unit]`."""
    if count > LIMITS[unit]:
        raise RiskflockError(
            f"{subject} has {count:,} {unit}, which exceeds the limit of {LIMITS[unit]:,}."
        )


def check_shape(row_count: int, column_count: int) -> None:
    """Raise `RiskflockError` if a table has too many rows, columns or cells."""
    check_limit("rows", row_count)
    check_limit("columns", column_count)
    check_limit("cells", row_count * column_count)
