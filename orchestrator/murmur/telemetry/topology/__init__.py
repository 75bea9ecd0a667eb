"""The graph of which session called which, from Tempo or from trace files."""
