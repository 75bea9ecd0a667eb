"""`mur serve`: several capsules behind one port, with a session for each context."""
