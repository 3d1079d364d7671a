"""The analyses of the `audit` command."""
