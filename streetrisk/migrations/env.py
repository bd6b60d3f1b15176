"""Alembic's entry point. `store.migrate` passes an open transaction in the config's attributes.

A revision imports nothing from the application, so that it behaves the same in every later release.
"""

from alembic import context

context.configure(**context.config.attributes)
context.run_migrations()
