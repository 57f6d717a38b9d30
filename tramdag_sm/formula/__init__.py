"""From a data frame and a formula to arrays. The only package that imports patsy."""
