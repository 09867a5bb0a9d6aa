"""Turns a user's files into stored data that trials read."""
