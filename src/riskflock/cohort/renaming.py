"""Renaming of an external table's columns to the names that a study used."""

from collections.abc import Mapping

from riskflock.errors import RiskflockError
from riskflock.inference.text import find_column, normalize_text, strip_text
from riskflock.io.raw_table import RawTable
from riskflock.utils.formatting import quote_value


def rename_columns(raw_table: RawTable, renames: Mapping[str, str]) -> None:
    """Rename the columns of `raw_table` in place. `renames` maps old names to new ones.

    All are renamed at once, so two columns can exchange names. Raise if an old name is absent, or
    if a new name would belong to two columns.
    """
    if not renames:
        return
    raw_names = raw_table.names or [""] * len(raw_table.columns)
    old_names = [strip_text(name) or f"column_{number}" for number, name in enumerate(raw_names, 1)]
    new_by_old = {find_column(old, old_names, "--rename"): new for old, new in renames.items()}
    new_names = [new_by_old.get(name, name) for name in old_names]
    new_keys = [normalize_text(name) for name in new_names]
    for old, new in new_by_old.items():
        if new_keys.count(normalize_text(new)) > 1:
            raise RiskflockError(
                f"--rename gives column {quote_value(old)} the name {quote_value(new)}, which "
                "another column has. Rename that column too."
            )
    # An unnamed column stays unnamed under a header, so that it is still excluded if nearly empty.
    if raw_table.names is not None:
        new_names = [
            new_by_old.get(old, raw) for old, raw in zip(old_names, raw_names, strict=True)
        ]
    raw_table.set_names(new_names)
