"""Programs that the host sends as source, to run as commands. Each stands alone, on the standard library."""
