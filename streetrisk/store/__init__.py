"""Tables, queries and files."""
