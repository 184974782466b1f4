"""The sections of a report. Each formats computed results as text, tables and charts."""
