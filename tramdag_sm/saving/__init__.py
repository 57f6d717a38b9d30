"""Fitted models as files, in a versioned format that holds data and no code."""
