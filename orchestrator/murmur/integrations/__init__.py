"""Adapters by which other frameworks use our sandbox. Each needs its extra, and only its framework imports it."""
