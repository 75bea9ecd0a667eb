"""Engines start sandboxes. `contract.py` defines an engine, and `runtime.py` talks to a sandbox on any of them."""
