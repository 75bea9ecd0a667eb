"""The records of ended sessions: kept in a bucket, and given to their callers."""
