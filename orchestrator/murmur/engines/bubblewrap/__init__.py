"""The bubblewrap engine: Linux namespaces with no daemon, on the image `host`."""
