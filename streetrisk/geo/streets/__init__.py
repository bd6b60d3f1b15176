"""Street files, and their division into sites and corridors."""
