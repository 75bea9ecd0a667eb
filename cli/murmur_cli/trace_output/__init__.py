"""What the `mur trace` commands print: text for people, JSON for programs, and a web page."""
