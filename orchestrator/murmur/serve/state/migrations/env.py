"""Alembic's entry point. It runs the migrations on the connection that `open_database` gives it."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], version_table="murmur_version")
context.run_migrations()
