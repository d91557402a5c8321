"""Stored responses, in SQLite or PostgreSQL. `schema` explains how they are laid out."""

from descant.store.store import UNFINISHED, Store, open_store

__all__ = ["UNFINISHED", "Store", "open_store"]
