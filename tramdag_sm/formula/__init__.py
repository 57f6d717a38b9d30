"""From a data frame and a formula to arrays."""
