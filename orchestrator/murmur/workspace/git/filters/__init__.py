"""Keeps files under a git filter, such as git-crypt or LFS, filtered in commits and readable on disk."""
