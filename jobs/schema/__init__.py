"""Plain data types that several layers share."""
