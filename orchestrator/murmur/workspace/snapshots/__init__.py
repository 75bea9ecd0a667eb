"""Snapshots of a user's folder before and after a session, and undo. Nothing that the folder holds is ever run."""
