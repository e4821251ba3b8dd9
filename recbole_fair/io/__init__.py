"""Readers of users' tables, vectors and atomic files."""
