"""The model gateway: an external agent calls its model through the host, which holds the key and keeps the record."""
