"""The five papers, each replicated as published and again without its leaks."""
