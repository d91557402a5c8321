"""Descant."""
