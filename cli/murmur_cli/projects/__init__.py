"""Recognises a project, for `mur init`."""
