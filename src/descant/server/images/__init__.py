"""Makes a request's images fit for the engine: fetched, checked, or else turned into notes."""

from descant.server.images.admission import ImageAdmission

__all__ = ["ImageAdmission"]
