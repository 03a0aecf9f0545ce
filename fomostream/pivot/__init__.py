"""Rows that hold one reading each, as one record for each key and step. Every face goes through it."""
