"""The sandbox: an engine, a workspace, a gate and a recorder. Start at `core.py`."""
