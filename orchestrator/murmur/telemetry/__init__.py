"""Spans made from trace events, the stack that stores them, and the graph that they give."""
