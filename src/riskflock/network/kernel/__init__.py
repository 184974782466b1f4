"""The compiled loops of the networks. Importing any module of this package imports Numba."""
