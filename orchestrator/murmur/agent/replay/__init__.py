"""A recorded session, run again with no model."""
