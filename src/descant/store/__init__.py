"""Stored responses and conversations, in SQLite or PostgreSQL. `schema` explains how they are laid out."""

from descant.store.conversation_store import StoredConversation
from descant.store.conversations import Addition
from descant.store.store import UNFINISHED, Store, open_store

__all__ = ["UNFINISHED", "Addition", "Store", "StoredConversation", "open_store"]
