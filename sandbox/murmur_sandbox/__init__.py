"""The runtime: PID 1 of every sandbox. Standard library only, Python 3.9 or later."""
