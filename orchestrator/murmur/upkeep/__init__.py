"""Looks after an installation: finds what is wrong with it, and removes what it has left behind."""
