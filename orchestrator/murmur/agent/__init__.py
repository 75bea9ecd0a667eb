"""What works on a task: the `Agent` protocol, and our own turn loop with its tools, hooks and context."""
