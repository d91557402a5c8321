"""One of a server's models, with its engine."""

import asyncio
import logging

from descant.api import Options
from descant.engines import Engine
from descant.engines.base import HasAdapters
from descant.errors import DescantError, EngineError
from descant.model import Model
from descant.parse.rehearsal import rehearse
from descant.runner import Runner
from descant.server.images import ImageAdmission
from descant.server.plan import ModelPlan
from descant.trace.folder import TraceFolder
from descant.trace.recorder import Recorder

logger = logging.getLogger("descant")

_RETRY_SECONDS = 2


class NotReadyError(EngineError):
    status = 503
    code = "model_not_ready"


class ServedModel:
    def __init__(self, plan: ModelPlan, model: Model, engine: Engine, traces: TraceFolder | None) -> None:
        self.plan = plan
        self.name = plan.name or model.name
        self.model = model
        self.engine = engine
        self.recorder: Recorder | None = None
        self.history_reported: dict[str, int] = {}  # the history's counts as the metrics last saw them
        self.requests = 0  # at work
        self._traces = traces
        self._runner: Runner | None = None
        self._retrying: asyncio.Task[None] | None = None

    @property
    def has_started(self) -> bool:
        return self._runner is not None

    @property
    def ready(self) -> bool:
        return self.has_started and self.engine.ready

    @property
    def runner(self) -> Runner:
        if self._runner is None:
            raise NotReadyError(f"the engine of {self.name} has not come up yet; the server's log has the cause")
        return self._runner

    @property
    def adapters(self) -> tuple[str, ...]:
        return self.engine.adapters if isinstance(self.engine, HasAdapters) else ()

    @property
    def context_length(self) -> int | None:
        return self._runner.context_length if self._runner else self.model.context_length

    @property
    def sees(self) -> bool:
        return self.has_started and not self.runner.cannot_see and self.plan.settings.images != "note"

    async def start(self, options: Options) -> None:
        """Start the engine, or raise the reason why it cannot."""
        settings = self.plan.settings
        await asyncio.to_thread(rehearse, self.model.format, self.model.tokens)
        runner = await Runner.start(self.model, self.engine, settings.policy, keep_steps=self._traces is not None)
        if self._traces:
            self.recorder = Recorder(self._traces, runner, options, only_faults=settings.record_only_faults)
        self.images = ImageAdmission(runner, settings)
        self._runner = runner

    def keep_starting(self, options: Options) -> asyncio.Task[None]:
        """Start in the background, and try again for as long as it takes."""
        self._retrying = asyncio.create_task(self._start_in_the_end(options))
        return self._retrying

    async def close(self) -> None:
        if self._retrying:
            self._retrying.cancel()
            await asyncio.wait([self._retrying])
        if self.recorder:
            await asyncio.to_thread(self.recorder.close)
        await self.engine.close()

    async def _start_in_the_end(self, options: Options) -> None:
        complaint = ""
        while True:
            try:
                await self.start(options)
            except DescantError as error:
                if str(error) != complaint:
                    logger.error("%s is not served yet: %s", self.name, error)
                complaint = str(error)
                await self.engine.close()
                await asyncio.sleep(_RETRY_SECONDS)
            else:
                logger.info("%s is served", self.name)
                return
