"""The turn loop, and what it is given and remembers."""
