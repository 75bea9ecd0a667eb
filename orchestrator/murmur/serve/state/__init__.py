"""What a server keeps in its database, and shares with its replicas."""
