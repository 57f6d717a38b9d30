"""Estimators that weight rows by their propensities, and what those say of the data."""
