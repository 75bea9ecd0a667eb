"""Git in a user's workdir: the agent commits in a private git folder, and can never write to the user's own."""
