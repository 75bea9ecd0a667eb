"""Git in a borrowed workdir: the agent commits in a private folder, and the user's own is never its to write."""
