"""`mur run`, and what a session prints as it goes."""
