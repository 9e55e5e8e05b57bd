"""Readers of users' files, one module a format."""
