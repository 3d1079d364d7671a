"""The JSON results of the commands, as typed dictionaries."""
