"""The client of `mur serve --sandboxes`, and the wire format that the two share."""
