"""Stored responses, in SQLite or PostgreSQL. `schema` explains how they are laid out."""

from descant.store.store import Store, open_store

__all__ = ["Store", "open_store"]
