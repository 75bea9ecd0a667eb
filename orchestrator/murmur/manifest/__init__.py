"""`murmur.yaml`: its schema, and reading it so that every complaint has a line and a fix."""
