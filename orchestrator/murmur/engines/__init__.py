"""Engines start sandboxes. `runtime.py` is what the host talks to, whichever engine is behind it."""
