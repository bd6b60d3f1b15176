"""Statistical models of crash counts. They take and return arrays and tables, and use no database."""
