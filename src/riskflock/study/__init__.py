"""The stages of a study, as plain functions: check, evaluate, compare and publish."""
