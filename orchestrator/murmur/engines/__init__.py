"""Engines start sandboxes. `sandbox.py` is what a session talks to, whichever engine is behind it."""
