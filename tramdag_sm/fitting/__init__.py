"""One node, from its specification and data to its estimate, without statsmodels."""
