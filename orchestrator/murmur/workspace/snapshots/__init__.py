"""What a user's folder held before and after a session, and the way back. It runs nothing that the folder holds."""
