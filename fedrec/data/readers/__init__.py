"""Bytes (files) to a table (table) to the roles of its columns (columns) to interactions."""
