"""The graph of a fitted DAG, and the causal queries that it answers."""
