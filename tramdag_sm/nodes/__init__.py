"""The statsmodels models and results that users see."""
