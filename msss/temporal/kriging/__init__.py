"""Kriging in space and time, for rows that each have their own place and time."""
