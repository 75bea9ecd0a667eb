"""Each module measures some rows of the table, and checks that every run did its work."""
