"""`mur serve --sandboxes`: the Python API over HTTP."""
