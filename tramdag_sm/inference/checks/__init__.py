"""Checks of a fitted node, and the one table that holds them all."""
