"""The record of a session: its events, and how they are stored."""
