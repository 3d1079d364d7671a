"""The command-line interface: shared options, output and exit statuses."""
