"""Traces: recording a request, listing many, replaying one without its model, and drawing it.

Nothing is imported here, so that a listing does not wait for the APIs and the grammars.
"""
