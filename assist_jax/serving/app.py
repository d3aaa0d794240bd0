"""The routes. The server keeps nothing between requests, so any number of copies can stand behind one address."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from importlib.resources import files
from typing import TYPE_CHECKING, Any

from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import HTMLResponse
from fastapi_offline import FastAPIOffline
from pydantic import BaseModel, Field

from assist_jax import __version__
from assist_jax.corpus.catalogue import Catalogue
from assist_jax.errors import UserError
from assist_jax.models.confidence import calibrated_runners_up
from assist_jax.serving.lanes import Lanes, unavailable
from assist_jax.serving.requests import EXAMPLE, SCHEMA, Asked, read_request

if TYPE_CHECKING:
    from assist_jax.serving.tracker import Tracker
    from assist_jax.trackers.interface import Reading


class RunnerUp(BaseModel):
    """A value that a slot did not get."""

    value: str | None = Field(description="null is the empty slot.")
    probability: float = Field(description="On the scale of confidence.")
    value_confidence: float | None = Field(description="On the scale of value_confidence; null if the slot is empty.")


class Tracked(BaseModel):
    """The last turn's state."""

    state: dict[str, str] = Field(description="The filled slots.")
    confidence: dict[str, float] = Field(description="Each value's probability, given the state before this turn.")
    value_confidence: dict[str, float] = Field(description="The probability that each value is right. Send it back.")
    runners_up: dict[str, list[RunnerUp]] = Field(description="For each slot in doubt, the values that came next.")


class Slots(BaseModel):
    """What the tracker can fill."""

    slots: dict[str, list[str]] = Field(description="Each slot's candidates.")
    open_vocabulary: bool = Field(description="Whether it can also give values that are no candidates.")
    calibration_error: float | None = Field(None, description="Of value_confidence, in percent; null if uncalibrated.")
    takes_catalogue: bool = Field(False, description="Whether a request may hold a catalogue.")


class Refusal(BaseModel):
    """Why a request was refused, and what to change."""

    detail: str


def build_app(tracker: "Tracker") -> FastAPI:
    """Returns the ASGI app that serves a tracker. Its OpenAPI page, at /docs, loads nothing from elsewhere."""
    app: FastAPI = FastAPIOffline(
        title="assist-jax tracker", version=__version__, redoc_url=None, swagger_ui_parameters={"validatorUrl": None}
    )
    lanes = Lanes(partial(_answers, tracker))
    page = (files("assist_jax.serving") / "page" / "index.html").read_text(encoding="utf-8")
    reasons = {400: "Not JSON in UTF-8", 413: "Past a limit", 422: "Not a dialogue, or an unknown key or slot"}
    reasons[503] = "Too many requests are waiting, or the server is stopping; see Retry-After"
    refusals: dict[int | str, Any] = {code: {"model": Refusal, "description": why} for code, why in reasons.items()}
    body = {"required": True, "content": {"application/json": {"schema": SCHEMA, "example": EXAMPLE}}}

    @app.get("/", include_in_schema=False)
    async def front_page() -> HTMLResponse:
        return HTMLResponse(page)

    @app.get("/health")
    async def health() -> dict[str, str]:
        """Answers once the model is loaded and compiled."""
        return {"status": "ready"}

    @app.get("/schema")
    async def schema() -> Slots:
        """The slots and their candidates."""
        slots = {slot: list(values) for slot, values in tracker.slots.items()}
        return Slots(
            slots=slots,
            open_vocabulary=tracker.open_vocabulary,
            calibration_error=tracker.calibration_error,
            takes_catalogue=tracker.takes_catalogue,
        )

    @app.post("/track", responses=refusals, openapi_extra={"requestBody": body})
    async def track(request: Request) -> Tracked:
        """The state after a dialogue's last turn. Send earlier turns with their states, and only it is tracked."""
        try:
            asked = await read_request(request)
            if any(turn.services for turn in asked.turns) and not tracker.takes_catalogue:
                raise HTTPException(422, 'only a copying tracker reads "services", and this is none; leave them out')
            reading = await lanes(request, asked)
        except asyncio.CancelledError:  # This is how uvicorn ends the requests that outlast its shutdown.
            raise unavailable("the server is stopping", 1) from None
        if isinstance(reading, UserError):
            raise HTTPException(422, f"{str(reading)[:400]}; GET /schema lists its slots")
        calibrated = calibrated_runners_up(reading.runners_up, reading.confidence, reading.value_confidence)
        others = {
            slot: [
                RunnerUp(value=value, probability=share, value_confidence=dict(calibrated.get(slot, ())).get(value))
                for value, share in ranking
            ]
            for slot, ranking in reading.runners_up.items()
        }
        return Tracked(
            state=reading.state,
            confidence=reading.confidence,
            value_confidence=reading.value_confidence,
            runners_up=others,
        )

    return app


def _answers(tracker: "Tracker", batch: Sequence[Asked]) -> list["Reading | UserError"]:
    """Tracks a batch of requests. One that the tracker refuses gets the error, and does not spoil the others."""
    accepted: dict[int, Catalogue | None] = {}
    answers: dict[int, Reading | UserError] = {}
    for number, (turns, values) in enumerate(batch):
        try:
            catalogue = None if values is None else Catalogue(values)
            tracker.check([*turns[:-1], replace(turns[-1], state=None, value_confidence=None)], catalogue)
            accepted[number] = catalogue
        except UserError as error:
            answers[number] = error
    readings = tracker.last_readings([batch[n].turns for n in accepted], list(accepted.values())) if accepted else []
    answers |= zip(accepted, readings, strict=True)
    return [answers[number] for number in range(len(batch))]
