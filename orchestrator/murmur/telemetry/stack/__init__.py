"""Tempo and Grafana on this machine, run from the Compose file."""
