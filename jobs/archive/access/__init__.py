"""Listing and reading files on local disks, in zip files and on remote file systems."""
