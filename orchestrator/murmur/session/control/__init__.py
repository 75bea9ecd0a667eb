"""The way by which another `mur` process of the same user asks a running session for something."""
