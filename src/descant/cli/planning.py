"""Makes the plan of `descant serve` from its flags and its file."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import asdict

from descant.cli.config_file import read_config
from descant.cli.demo import DEFAULT_MODEL
from descant.cli.flags import filled
from descant.config import EngineChoice, EngineOptions, Limits, ModelOptions, Policy, ProcessOptions, Settings
from descant.engines import Engine, open_engine
from descant.errors import SetupError
from descant.model import Model
from descant.server.plan import ModelPlan, Plan


class Planner:
    """`given` names the flags that were typed or set by a variable. They come before the top of the file."""

    def __init__(self, source: str | None, config: Path | None, flags: Mapping[str, Any], given: set[str]) -> None:
        self._source = source
        self._config = config
        self._flags = dict(flags)
        self._given = {key: flags[key] for key in given}
        self.process = filled(ProcessOptions, self._top(read_config(config).values if config else {}))

    def __call__(self) -> Plan:
        if self._config is None:
            return Plan(_settings(self._flags), (self._plan_from_flags(),))
        file = read_config(self._config)
        top = self._top(file.values)
        if filled(ProcessOptions, top) != self.process:
            raise SetupError("a change to --workers or --log-level needs a restart")
        settings = _settings(top)
        models = []
        for name, table in file.models.items():
            try:
                models.append(self._plan(table.model, top | table.values, name, table.aliases))
            except SetupError as error:
                raise SetupError(f"{self._config}: models.{name}: {error}") from None
        return Plan(settings, tuple(models))

    def _top(self, from_file: Mapping[str, Any]) -> dict[str, Any]:
        return {**self._flags, **from_file, **self._given}

    def _plan_from_flags(self) -> ModelPlan:
        engine = self._flags["engine"]
        if self._source is None and engine not in ("embedded", "replay"):
            raise SetupError(
                f"name the model that {engine} serves, as in: descant serve Qwen/Qwen3-8B --engine {engine}"
            )
        return self._plan(self._source or DEFAULT_MODEL, self._flags, None, ())

    def _plan(self, source: str, values: Mapping[str, Any], name: str | None, aliases: tuple[str, ...]) -> ModelPlan:
        choice = filled(EngineChoice, values)
        if self.process.workers > 1 and choice.engine == "embedded":
            raise SetupError("--workers: each would load the weights; run llama-server and use --engine llamacpp")
        settings = _settings(values)
        inputs = (source, filled(ModelOptions, values), choice, filled(EngineOptions, values))
        limits = settings.limits
        images = (settings.images, settings.image_hosts, limits.max_images, limits.max_image_bytes)
        identity = (inputs, settings.policy, images, settings.record_only_faults)
        return ModelPlan(partial(_load, name, *inputs), settings, name, aliases, identity)


def _settings(values: Mapping[str, Any]) -> Settings:
    return filled(Settings, values, policy=filled(Policy, values), limits=filled(Limits, values))


def _load(
    name: str | None, source: str, options: ModelOptions, choice: EngineChoice, engine_options: EngineOptions
) -> tuple[Model, Engine]:
    model = Model.load(source, **asdict(options))
    model.name = name or model.name
    engine = open_engine(choice.engine, model=source, urls=choice.engine_urls, options=engine_options)
    return model, engine
