"""The ingest stage: from source files to stored pixels."""
