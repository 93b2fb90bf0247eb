"""The calls that `launch` makes to the Dataflow API."""

from __future__ import annotations

import itertools
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import google.auth
import requests
import tenacity
from google.api_core.exceptions import GoogleAPICallError
from google.auth.exceptions import GoogleAuthError, TransportError
from google.cloud import dataflow_v1beta3 as api

from tftflow.errors import TftflowError

POLL_SECONDS = 10.0
_POLLS_A_MINUTE = 6
_NO_REASON = re.compile(r"\s*Workflow failed\.?\s*")
ATTEMPTS = 9
BACKOFF = tenacity.wait_exponential(max=60)
_TIMEOUT_SECONDS = 60
_FINAL_STATES = ("DONE", "FAILED", "CANCELLED", "DRAINED", "UPDATED")
_NO_ANSWER = (requests.ConnectionError, requests.Timeout, requests.exceptions.ChunkedEncodingError, TransportError)
_CALL_ERRORS = (GoogleAPICallError, GoogleAuthError, requests.RequestException)
# Google's rule (AIP-194) is to retry only UNAVAILABLE. A read is harmless to repeat, and giving up on one would
# abandon a healthy job, so reads also outlast rate limits and the other server errors.
_TRANSIENT_LAUNCH = (503,)
_TRANSIENT_READ = (429, 500, 502, 503, 504)

_LOG_IN = "Run `gcloud auth application-default login`."
_ADVICE = {
    401: _LOG_IN,
    403: "You need roles/dataflow.admin on the project, roles/iam.serviceAccountUser on the workers' account "
    "and read access to the template file, and the Dataflow API must be enabled.",
    404: "Check --project, --region and --template.",
    409: "Only one job of a name can be active: wait for it, cancel it, or give another --job_name.",
    429: "The project has reached a quota, such as its number of concurrent jobs.",
}


class LostContactError(Exception):
    """The job was started, but how it is doing cannot be read."""


@dataclass(frozen=True)
class Job:
    project: str
    region: str
    id: str

    @property
    def link(self) -> str:
        return f"https://console.cloud.google.com/dataflow/jobs/{self.region}/{self.id}?project={self.project}"

    @property
    def address(self) -> dict[str, str]:
        return {"project_id": self.project, "location": self.region, "job_id": self.id}


class Dataflow:
    """One endpoint of the API. ``notify`` is told of every retry."""

    def __init__(self, endpoint: str | None, notify: Callable[[str], None]) -> None:
        try:
            credentials, _ = google.auth.default(scopes=["https://www.googleapis.com/auth/cloud-platform"])
        except GoogleAuthError as error:
            raise TftflowError(f"There are no usable Google Cloud credentials. {_LOG_IN}\n{error}") from error
        options = {"credentials": credentials, "transport": "rest", "client_options": {"api_endpoint": endpoint}}
        self._templates = api.FlexTemplatesServiceClient(**options)
        self._jobs = api.JobsV1Beta3Client(**options)
        self._messages = api.MessagesV1Beta3Client(**options)
        self._launching = _retrying(_TRANSIENT_LAUNCH, notify)
        self._reading = _retrying(_TRANSIENT_READ, notify)

    def launch(self, request: Any, *, name_is_unique: bool) -> Job:
        """Starts the job of a LaunchFlexTemplateRequest.

        An attempt whose answer was lost may have started the job, and the next then finds the name taken. When
        nobody else can have used the name, that job is ours.
        """
        try:
            answer = self._launching(self._templates.launch_flex_template, request, timeout=_TIMEOUT_SECONDS)
            return Job(request.project_id, request.location, answer.job.id)
        except _CALL_ERRORS as error:
            status = _status(error)
            attempts = self._launching.statistics["attempt_number"]
            if status == 409 and attempts > 1 and name_is_unique and (job := self._active_job(request)):
                return job
            lines = [f"Dataflow did not accept the launch: {_describe(error)}"]
            needs_login = isinstance(error, GoogleAuthError) and not isinstance(error, TransportError)
            if advice := _ADVICE.get(401 if needs_login else status):
                lines.append(advice)
            if attempts > 1 or status >= 500:
                lines.append(
                    f"An attempt may have started {request.launch_parameter.job_name} all the same. Before launching "
                    f"again, see: gcloud dataflow jobs list --project={request.project_id} --region={request.location}"
                )
            raise TftflowError("\n".join(lines)) from error

    def follow(self, job: Job) -> Iterator[tuple[str, tuple[str, ...]]]:
        """Polls the job until it ends, and yields its state (such as QUEUED, RUNNING or DONE) and all errors so far."""
        polls_after_failure = 0
        for poll in itertools.count():
            try:
                state = self._reading(self._state, job)
                errors = self._reading(self._errors, job)
            except _CALL_ERRORS as error:
                if _status(error) != 404 or poll >= _POLLS_A_MINUTE:
                    raise LostContactError(_describe(error)) from error
                state, errors = "QUEUED", ()  # A job that was only just accepted is not yet known everywhere.
            yield state, errors
            if state == "FAILED":
                polls_after_failure += 1
            # The reason for a failure may be posted up to a minute after the state.
            lacks_reason = all(_NO_REASON.fullmatch(error) for error in errors)
            if state in _FINAL_STATES and not (lacks_reason and 0 < polls_after_failure <= _POLLS_A_MINUTE):
                return
            time.sleep(POLL_SECONDS)

    def _state(self, job: Job) -> str:
        state = self._jobs.get_job(job.address, timeout=_TIMEOUT_SECONDS).current_state
        return str(getattr(state, "name", state)).removeprefix("JOB_STATE_")  # A state newer than the client is an int.

    def _errors(self, job: Job) -> tuple[str, ...]:
        request = {**job.address, "minimum_importance": api.JobMessageImportance.JOB_MESSAGE_ERROR}
        return tuple(item.message_text for item in self._messages.list_job_messages(request, timeout=_TIMEOUT_SECONDS))

    def _active_job(self, launch: Any) -> Job | None:
        request = {"project_id": launch.project_id, "location": launch.location, "filter": "ACTIVE"}
        try:
            jobs = self._reading(lambda: list(self._jobs.list_jobs(request, timeout=_TIMEOUT_SECONDS)))
        except _CALL_ERRORS:
            return None
        named = (job for job in jobs if job.name == launch.launch_parameter.job_name)
        return next((Job(launch.project_id, launch.location, job.id) for job in named), None)


def _retrying(transient: tuple[int, ...], notify: Callable[[str], None]) -> tenacity.Retrying:
    def announce(state: Any) -> None:
        notify(f"Trying again in {state.upcoming_sleep:g} s: {_describe(state.outcome.exception())}")

    retry = tenacity.retry_if_exception(lambda error: isinstance(error, _NO_ANSWER) or _status(error) in transient)
    stop = tenacity.stop_after_attempt(ATTEMPTS)
    return tenacity.Retrying(retry=retry, wait=BACKOFF, stop=stop, before_sleep=announce, reraise=True)


def _status(error: BaseException) -> int:
    return int(getattr(error, "code", None) or 0)


def _describe(error: Exception) -> str:
    if isinstance(error, GoogleAPICallError):
        # The client puts "POST https://...: " before the service's own words.
        return f"{error.message.partition(': ')[2] or error.message} (HTTP {_status(error)})"
    return f"no answer ({type(error).__name__})" if isinstance(error, _NO_ANSWER) else str(error)
