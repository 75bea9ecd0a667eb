"""The turn loop, with its prompt, its context window and its stored history."""
