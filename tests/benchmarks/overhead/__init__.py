"""What a sandbox costs to start and to use, beside its peers. `make bench` runs it for docs/internals/performance.md."""
