"""Parsing of label tables and class directories into annotations."""
