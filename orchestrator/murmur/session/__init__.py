"""A session: one sandbox, its gate and its record, and the agent that works in it."""
