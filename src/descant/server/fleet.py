"""The models of one server: which of them a request means, and how a changed plan replaces them."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future
from typing import TypeVar

from descant.api import Options
from descant.engines.base import HasAdapters
from descant.errors import NotFoundError, RequestError, SetupError
from descant.server.plan import ModelPlan
from descant.server.served_model import ServedModel
from descant.trace.folder import TraceFolder

T = TypeVar("T")

_PATIENCE_SECONDS = 5  # for the engines of several models to start, before the server goes on without some
_POLL_SECONDS = 0.1
_LONGEST_NAME_SHOWN = 100


class Fleet:
    def __init__(self, traces: TraceFolder | None) -> None:
        self.models: list[ServedModel] = []
        self._traces = traces
        self._retiring: dict[ServedModel, asyncio.Task[None]] = {}

    @property
    def ready(self) -> bool:
        return any(model.ready for model in self.models)

    def names(self) -> dict[str, ServedModel]:
        """Give every name that a request can use: those of the models, their aliases and their engines' adapters."""
        names = {name: model for model in self.models for name in (model.name, *model.plan.aliases)}
        for model in self.models:
            for adapter in model.adapters:
                names.setdefault(adapter, model)
        return names

    def find(self, name: str) -> ServedModel:
        """A model that was not given its name in a file is the only one, and is served under any name."""
        if self.models[0].plan.name is None:
            return self.models[0]
        if not name:
            raise RequestError(f"this field is required; this server has {', '.join(self.names())}", param="model")
        meant = [model for model in self.models if name in (model.name, *model.plan.aliases)]
        meant = meant or [model for model in self.models if name in model.adapters]
        if not meant:
            problem = f"there is no model {name[:_LONGEST_NAME_SHOWN]!r}; this server has {', '.join(self.names())}"
            raise NotFoundError(problem, param="model", code="model_not_found")
        if len(meant) > 1:
            owners = " and ".join(model.name for model in meant)
            raise RequestError(f"{owners} each have an adapter of this name; rename one", param="model")
        return meant[0]

    async def learn_of(self, name: str) -> None:
        """Ask the engines about a name that is not known. A trainer loads an adapter, and samples from it at once."""
        if self.models[0].plan.name is None or name in self.names():
            return
        engines = [model.engine for model in self.models if model.ready and isinstance(model.engine, HasAdapters)]
        await asyncio.gather(*(engine.look_for_adapter(name) for engine in engines), return_exceptions=True)

    async def apply(self, plans: Sequence[ModelPlan], options: Options) -> None:
        """Serve these models from now on. If that raises, all is as it was."""
        running = {model.name: model for model in self.models}
        fresh: list[ServedModel] = []
        try:
            for plan in plans:
                if not any(model.plan == plan for model in self.models):
                    fresh.append(await self._load(plan))
            await self._start(fresh, running, options, is_alone=len(plans) == 1)
        except BaseException:
            await asyncio.gather(*(model.close() for model in fresh))
            raise

        at_hand = [*self.models, *fresh]
        self.models = [next(model for model in at_hand if model.plan == plan) for plan in plans]
        for model, plan in zip(self.models, plans, strict=True):
            model.plan = plan  # which may have other aliases
        for model in running.values():
            if model not in self.models:
                self._retiring[model] = asyncio.create_task(self._retire(model))

    async def close(self) -> None:
        for waiting in self._retiring.values():
            waiting.cancel()
        await asyncio.gather(*(model.close() for model in (*self.models, *self._retiring)))

    async def _load(self, plan: ModelPlan) -> ServedModel:
        try:
            model, engine = await _in_daemon_thread(plan.load)
        except SetupError as error:
            if plan.name is None:
                raise
            raise SetupError(f"models.{plan.name}: {error}") from None
        return ServedModel(plan, model, engine, self._traces)

    async def _start(
        self, fresh: list[ServedModel], running: dict[str, ServedModel], options: Options, *, is_alone: bool
    ) -> None:
        """A model that is served now, or is the only one, must start. Any other may come up later."""
        later = []
        for model in fresh:
            if is_alone or (model.name in running and running[model.name].ready):
                await model.start(options)
            else:
                later.append(model.keep_starting(options))
        if later:
            await asyncio.wait(later, timeout=_PATIENCE_SECONDS)

    async def _retire(self, model: ServedModel) -> None:
        while model.requests:
            await asyncio.sleep(_POLL_SECONDS)
        await model.close()
        del self._retiring[model]


def _in_daemon_thread(work: Callable[[], T]) -> Awaitable[T]:
    """Loading can be a long download, and Ctrl-C must not wait for its end as it would in asyncio's own threads."""
    outcome: Future[T] = Future()

    def run() -> None:
        outcome.set_running_or_notify_cancel()
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return asyncio.wrap_future(outcome)
