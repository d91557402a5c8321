"""Run every probe on every API of an endpoint."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from descant.check.endpoint import connect
from descant.check.probes import PROBES
from descant.check.reading import Api, Finding, merge
from descant.check.requests import ROUTES
from descant.check.trial import Concluded, Trial, Verdict
from descant.errors import SetupError


@dataclass(frozen=True)
class Result:
    api: Api
    probe: str
    verdict: Verdict
    note: str
    faults: list[Finding] = field(default_factory=list)
    warnings: list[Finding] = field(default_factory=list)


@dataclass(frozen=True)
class Report:
    url: str
    model: str
    results: list[Result]

    @property
    def has_fault(self) -> bool:
        return any(result.verdict == "fault" for result in self.results)


async def check_endpoint(
    url: str,
    *,
    apis: Sequence[Api] = tuple(ROUTES),
    probes: Sequence[str] = tuple(PROBES),
    model: str | None = None,
    api_key: str | None = None,
    timeout: float,
    max_tokens: int,
    on_probe: Callable[[Api, str], None] = lambda api, probe: None,
) -> Report:
    """Requests go one at a time, so that batching cannot change what the model writes."""
    results: list[Result] = []
    async with connect(url, api_key, timeout) as endpoint:
        model = model or await endpoint.first_model()
        present = [api for api in apis if await endpoint.has_route(api, model)]
        if not present:
            routes = ", ".join(ROUTES[api] for api in apis)
            raise SetupError(f"{endpoint.base} has none of these routes: {routes}")
        for api in apis:
            if api not in present:
                results.append(Result(api, "route", "absent", f"there is no POST {ROUTES[api]}"))
                continue
            for probe in probes:
                on_probe(api, probe)
                results.append(await _run(probe, Trial(endpoint, api, model, max_tokens)))
    return Report(endpoint.base, model, results)


async def _run(probe: str, trial: Trial) -> Result:
    verdict: Verdict
    try:
        verdict, note = "pass", await PROBES[probe](trial)
    except Concluded as conclusion:
        verdict, note = conclusion.verdict, conclusion.note
    faults = merge(fault for exchange in trial.exchanges for fault in exchange.reading.faults)
    warnings = merge(warning for exchange in trial.exchanges for warning in exchange.reading.warnings)
    if faults:
        verdict, note = "fault", ", ".join(dict.fromkeys(fault.rule for fault in faults))
    return Result(trial.api, probe, verdict, note, faults, warnings)
