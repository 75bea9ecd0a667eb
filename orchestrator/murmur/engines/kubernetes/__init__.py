"""The Kubernetes engine: one Pod for each session, with the channel over attach."""
