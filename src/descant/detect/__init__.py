"""Finding a model's format from what its chat template writes, never from the model's name."""

from descant.detect.detection import Detection, Source, detect_format, examine_template

__all__ = ["Detection", "Source", "detect_format", "examine_template"]
