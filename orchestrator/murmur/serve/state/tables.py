"""The database's tables as they are today. A change needs a new file in `migrations/`."""

import re

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Dialect,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
)


class AnyText(TypeDecorator[str]):
    """Text that a caller chose. It may hold NUL, which PostgreSQL refuses, so that is escaped."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and value.replace("\\", "\\\\").replace("\0", "\\0")

    def process_result_value(self, value: str | None, dialect: Dialect) -> str | None:
        return value and re.sub(r"\\(.)", lambda match: "\0" if match[1] == "0" else match[1], value)


metadata = MetaData()

# A row is one replica's lease.
replicas = Table(
    "replicas",
    metadata,
    Column("id", Text, primary_key=True),
    Column("address", Text, nullable=False),
    Column("capsules", JSON, nullable=False),
    Column("expires", Double, nullable=False),  # by the database's clock
    Column("max_sessions", Integer, nullable=False),
    Column("is_draining", Boolean, nullable=False),
)

# Which replica holds each running session.
sessions = Table(
    "sessions",
    metadata,
    Column("caller", Text, primary_key=True),
    Column("kind", Text, primary_key=True),
    Column("name", AnyText, primary_key=True),
    Column("capsule", Text, primary_key=True),
    Column("replica", Text, nullable=False),
    Column("used", Double, nullable=False),
)

tasks = Table(
    "tasks",
    metadata,
    Column("id", AnyText, primary_key=True),
    Column("capsule", Text, nullable=False),
    Column("caller", Text, nullable=False),
    Column("context", AnyText, nullable=False),
    Column("state", Text, nullable=False),
    Column("changed", Double, nullable=False),
    Column("position", BigInteger, nullable=False),
    Column("status", Text, nullable=False),
    Column("replica", Text),  # null once the task has ended
    Index("tasks_by_caller", "capsule", "caller", "position"),
    Index("tasks_by_replica", "replica", "caller"),
)

messages = Table(
    "messages",
    metadata,
    Column("capsule", Text, primary_key=True),
    Column("caller", Text, primary_key=True),
    Column("id", AnyText, primary_key=True),
    Column("task", AnyText, nullable=False),
    Index("messages_by_task", "task"),
)

files = Table(
    "files",
    metadata,
    Column("task", AnyText, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("name", AnyText, nullable=False),
    Column("data", LargeBinary, nullable=False),
)

# Each replica writes its own total, so a write that is repeated counts nothing twice.
token_usage = Table(
    "token_usage",
    metadata,
    Column("caller", Text, primary_key=True),
    Column("day", Integer, primary_key=True),
    Column("replica", Text, primary_key=True),
    Column("tokens", BigInteger, nullable=False),
)

# A row is one line of a conversation's file, and `store` and `name` are those of its folder and its file.
conversations = Table(
    "conversations",
    metadata,
    Column("store", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("task", Text, primary_key=True),
    Column("time", Double, nullable=False),
    Column("messages", Integer, nullable=False),
    Column("line", LargeBinary, nullable=False),
)
