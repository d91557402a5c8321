"""When an application's service starts and stops.

A host that runs the application's lifespan decides both. Starlette and FastAPI run none for an application that is
mounted in theirs, so there the first request starts the service, and the end of the event loop stops it. Either way a
task of its own holds the service open, since the request that started it ends long before.
"""

import asyncio
import contextvars
import logging

from descant.config import Settings
from descant.engines import Engine
from descant.errors import DescantError
from descant.model import Model
from descant.server.opening import open_service
from descant.server.service import Service

logger = logging.getLogger("descant")


class NotStartedError(DescantError):
    status = 503
    code = "not_started"


class Lifetime:
    def __init__(self, model: Model, engine: Engine, settings: Settings) -> None:
        self._model = model
        self._engine = engine
        self._settings = settings
        self._service: Service | None = None
        self._holder: asyncio.Task[None] | None = None
        self._started = asyncio.Event()
        self._stopping = asyncio.Event()

    async def start(self) -> Service:
        """Start the service unless it is running, or raise the reason why it cannot start."""
        if self._holder is None or self._holder.done():
            self._started = asyncio.Event()
            self._stopping = asyncio.Event()
            self._holder = asyncio.create_task(self._hold(), context=contextvars.Context())
        holder = self._holder
        await self._started.wait()
        if self._service is None:
            await holder
            raise NotStartedError("the server has stopped")
        return self._service

    async def service_for_request(self) -> Service:
        """Give the running service. After a start that failed, the next request tries again."""
        if self._service is not None:
            return self._service
        try:
            return await self.start()
        except DescantError as error:
            logger.error("Descant cannot start: %s", error)
            raise NotStartedError("the server could not start; its log has the cause") from None

    async def stop(self) -> None:
        """Let the replies at work finish, and then close the engine and the store."""
        if self._holder is not None and not self._holder.done():
            self._stopping.set()
            await self._holder

    async def _hold(self) -> None:
        try:
            async with open_service(self._model, self._engine, self._settings) as service:
                self._service = service
                self._started.set()
                await self._stopping.wait()
                await service.drain()
        finally:
            self._service = None
            self._started.set()
