"""Posteriors of nodes and DAGs."""
