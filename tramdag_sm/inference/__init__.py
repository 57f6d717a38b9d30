"""Tests, intervals, marginal effects and residuals of a fitted node."""
