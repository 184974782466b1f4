"""From validated settings to a pipeline and its search space."""
