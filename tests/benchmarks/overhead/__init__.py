"""What a sandbox costs to start and to use, beside its peers. See `make bench` and docs/internals/performance.md."""
