"""Rigs: several agents that may call each other, started together and tested as one system."""
