"""The implementation of each command that is not ingestion or extraction."""
