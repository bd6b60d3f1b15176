"""Access keys, backups and health checks."""
