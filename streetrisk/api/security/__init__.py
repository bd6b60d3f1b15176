"""Credentials, access keys and route policy."""
