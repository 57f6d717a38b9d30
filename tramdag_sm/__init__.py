"""Transformation models and causal DAGs of them, for statsmodels."""
