"""Competing risks: the models of several causes, joined into one node."""
