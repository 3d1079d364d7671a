"""Measurements that several feature families share."""
