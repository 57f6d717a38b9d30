"""Compiled loops. They know arrays and nothing else."""
