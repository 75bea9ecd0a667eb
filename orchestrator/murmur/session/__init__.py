"""A session: the checks before a launch, the launch itself, and the worker that gives tasks to an agent."""
