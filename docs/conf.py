"""Sphinx settings. The build needs no network."""

from importlib import metadata

project = "tramdag_sm"
author = "tramdag_sm developers"
copyright = author
release = metadata.version("tramdag_sm")

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "numpydoc"]
exclude_patterns = ["_build"]
html_theme = "furo"
html_title = f"{project} {release}"

myst_enable_extensions = ["colon_fence", "deflist", "dollarmath"]
myst_heading_anchors = 3

default_role = "code"
autodoc_typehints = "none"  # the docstrings give the types
autodoc_member_order = "bysource"
# numpydoc lists a class's members itself, and would link each to a page that does not exist.
numpydoc_class_members_toctree = False
