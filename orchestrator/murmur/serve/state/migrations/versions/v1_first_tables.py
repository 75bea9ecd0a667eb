"""Creates the tables."""

from alembic import op
from sqlalchemy import JSON, BigInteger, Boolean, Column, Double, Integer, LargeBinary, Text

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "replicas",
        Column("id", Text, primary_key=True),
        Column("address", Text, nullable=False),
        Column("capsules", JSON, nullable=False),
        Column("expires", Double, nullable=False),
        Column("max_sessions", Integer, nullable=False),
        Column("is_draining", Boolean, nullable=False),
    )
    op.create_table(
        "sessions",
        *(Column(name, Text, primary_key=True) for name in ("caller", "kind", "name", "capsule")),
        Column("replica", Text, nullable=False),
        Column("used", Double, nullable=False),
    )
    op.create_table(
        "tasks",
        Column("id", Text, primary_key=True),
        *(Column(name, Text, nullable=False) for name in ("capsule", "caller", "context", "state")),
        Column("changed", Double, nullable=False),
        Column("position", BigInteger, nullable=False),
        Column("status", Text, nullable=False),
        Column("replica", Text),
    )
    op.create_index("tasks_by_caller", "tasks", ["capsule", "caller", "position"])
    op.create_index("tasks_by_replica", "tasks", ["replica", "caller"])
    op.create_table(
        "messages",
        *(Column(name, Text, primary_key=True) for name in ("capsule", "caller", "id")),
        Column("task", Text, nullable=False),
    )
    op.create_index("messages_by_task", "messages", ["task"])
    op.create_table(
        "files",
        Column("task", Text, primary_key=True),
        Column("number", Integer, primary_key=True),
        Column("name", Text, nullable=False),
        Column("data", LargeBinary, nullable=False),
    )
    op.create_table(
        "token_usage",
        Column("caller", Text, primary_key=True),
        Column("day", Integer, primary_key=True),
        Column("replica", Text, primary_key=True),
        Column("tokens", BigInteger, nullable=False),
    )
    op.create_table(
        "conversations",
        *(Column(name, Text, primary_key=True) for name in ("store", "name", "task")),
        Column("time", Double, nullable=False),
        Column("messages", Integer, nullable=False),
        Column("line", LargeBinary, nullable=False),
    )
