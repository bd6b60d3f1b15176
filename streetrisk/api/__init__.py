"""HTTP only: the app factory, routers, schemas and the table of errors."""
