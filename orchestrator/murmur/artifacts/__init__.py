"""Artifacts: their archives, the stores that hold them, and the lock that pins them."""
