"""`points`: a short integer score for a binary outcome."""
