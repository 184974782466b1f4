"""Resolution of the column names in the settings to the table's own spellings."""

from collections.abc import Iterable, Mapping

from riskflock.cohort.settings import ValueRange
from riskflock.errors import RiskflockError
from riskflock.inference.pairs import find_pair_sources
from riskflock.inference.text import find_column, normalize_text
from riskflock.io.typed_table import TypedTable
from riskflock.utils.formatting import quote_value

# These may name a dropped column, so that a pasted table.drop needs no other edit.
OVERRIDDEN_BY_DROP = ("predictors", "verified", "missing_codes", "ranges", "bins")
SINGLE_COLUMN_SETTINGS = ("outcome", "group", "site", "time")


class ColumnResolver:
    """Finds the columns of `table`, and collects a message in `errors` for each that it cannot."""

    def __init__(self, table: TypedTable, dropped_names: Iterable[str]) -> None:
        self.table = table
        self.dropped_keys = set(map(normalize_text, dropped_names))
        self.errors: list[str] = []
        self._part_names: dict[str, list[str]] = {}
        for part_name, source_name in find_pair_sources(table.types).items():
            self._part_names.setdefault(normalize_text(source_name), []).append(part_name)

    def find_names(self, names: Iterable[str], setting: str) -> list[str]:
        """Return the table's spellings of the column `names`, which `setting` lists.

        The name of a column of pairs, such as 120/80, stands for both of its parts.
        """
        column_names = []
        for name in names:
            if normalize_text(name) in self.dropped_keys:
                if setting not in OVERRIDDEN_BY_DROP:
                    self.errors.append(
                        f"column {quote_value(name)} is in both table.drop and table.{setting}."
                    )
                continue
            try:
                column_names.append(find_column(name, self.table.types, setting))
            except RiskflockError as error:
                part_names = self._part_names.get(normalize_text(name))
                if part_names and setting not in SINGLE_COLUMN_SETTINGS:
                    column_names += part_names
                else:
                    self.errors.append(str(error))
        return column_names

    def find_dropped_name(self, name: str | None) -> str | None:
        """Return the table's spelling of `name` if that column is dropped, and otherwise None."""
        if name is None or normalize_text(name) not in self.dropped_keys:
            return None
        return find_column(name, self.table.dropped.columns, "group")

    def resolve_rules[Rule](self, rules: Mapping[str, Rule], setting: str) -> dict[str, Rule]:
        """Return the `rules` of `setting`, keyed by the table's spellings of their columns."""
        resolved_rules = {}
        for setting_name, rule in rules.items():
            for name in self.find_names([setting_name], setting):
                column_type = self.table.types[name]
                if column_type != "number" and (setting == "bins" or isinstance(rule, ValueRange)):
                    self.errors.append(
                        f"table.{setting} requires a numeric column, but {quote_value(name)} has "
                        f"type {column_type}."
                    )
                else:
                    resolved_rules[name] = rule
        return resolved_rules
