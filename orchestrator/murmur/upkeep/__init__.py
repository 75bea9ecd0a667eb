"""`mur doctor` and `mur prune`: finding what is wrong with an installation, and removing what it left behind."""
