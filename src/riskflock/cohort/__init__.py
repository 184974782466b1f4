"""Building a cohort from a typed table, and auditing it. No model is fitted here."""
