"""The network policy, and the gate that enforces it."""
