"""The state of the model, updating it, and going back to an earlier version."""

from fastapi import APIRouter
from pydantic import Field

from htc_gym.server.access import MAX_UPLOAD_BYTES
from htc_gym.server.routes import AppService, AsciiJson, Body
from htc_gym.server.routes.replies import InUse, Status, Updating, Versions, job_json

router = APIRouter(prefix="/v1", tags=["Models"])


class Choice(Body):
    version: int = Field(description="0 is the run that the server was started with.", examples=[0])


@router.get("/status", response_model=Status)
def status(service: AppService) -> AsciiJson:
    """The model in use, whether an update is under way, and what has failed.

    The first call starts preparing the questions, so that a server that only predicts never has to.
    """
    # Read first: an update that has ended has also set its version or its failure.
    is_updating = service.versions.is_updating
    served = service.current()
    served.prepare_questions_in_background()
    return AsciiJson(
        Status(
            run=service.name,
            labels=len(service.labels.taxonomy),
            version=served.version,
            precision=service.precision,
            upload_bytes=MAX_UPLOAD_BYTES,
            questions=served.questions,
            why_no_questions=served.why_no_questions,
            updating=is_updating,
            unlearned=service.versions.unlearned(),
            failure=service.triage_worker.failure or service.versions.failure,
            failed_jobs=[job_json(service, job) for job in service.store.jobs.all() if job.failure is not None],
        )
    )


@router.get("/models", response_model=Versions)
def list_models(service: AppService) -> AsciiJson:
    """Every version, newest first, with how it compares and what it changed."""
    return AsciiJson({"in_use": service.current().version, "models": service.versions.all()})


@router.post("/models", status_code=202, response_model=Updating)
def update_the_model(service: AppService) -> AsciiJson:
    """Start to learn from all the answers. The model in use goes on answering, until the new one takes its place."""
    service.start_update()
    return AsciiJson(Updating(updating=True), 202)


@router.put("/models/current", response_model=InUse)
def choose_a_model(body: Choice, service: AppService) -> AsciiJson:
    """Go back, or forward, to a version. The documents that no one has touched are triaged again."""
    service.choose_version(body.version)
    return AsciiJson(InUse(in_use=body.version))
