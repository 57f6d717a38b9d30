"""Summaries as text, HTML and LaTeX."""
