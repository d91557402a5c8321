"""What a server is to serve. `descant serve` makes a plan from its flags or its file, and again on each reload."""

from collections.abc import Callable
from dataclasses import dataclass, field

from descant.config import Settings
from descant.engines import Engine
from descant.model import Model


@dataclass(frozen=True)
class ModelPlan:
    """Two plans are equal if the model that runs for one can go on running for the other."""

    load: Callable[[], tuple[Model, Engine]] = field(compare=False)  # which may take long
    settings: Settings = field(compare=False)  # the server's, with this model's own policy
    name: str | None = None  # by default the model's own
    aliases: tuple[str, ...] = field(default=(), compare=False)
    identity: object = None  # all that `load` and the policy depend on


@dataclass(frozen=True)
class Plan:
    settings: Settings
    models: tuple[ModelPlan, ...]


def plan_for(model: Model, engine: Engine, settings: Settings) -> Plan:
    """Plan to serve one model that is loaded already."""
    return Plan(settings, (ModelPlan(lambda: (model, engine), settings),))
