"""The state of the server, updating the model, and going back."""

from fastapi import APIRouter
from pydantic import Field

from htc_gym.server import limits
from htc_gym.server.routes.shared import AsciiJson, Body, Served

router = APIRouter(prefix="/v1", tags=["Models"])


class Choice(Body):
    version: int = Field(description="0 is the run that the server was started with.")


@router.get("/status")
def status(service: Served) -> AsciiJson:
    """The model in use, and whether an update is under way.

    `questions` is `preparing`, `ready` or `none`. The first call starts preparing them, so that a server that only
    predicts never has to.
    """
    served = service.current()
    served.prepare_questions_soon()
    return AsciiJson(
        {
            "run": service.name,
            "labels": len(service.labels.taxonomy),
            "version": served.version,
            "precision": service.precision,
            "upload_bytes": limits.UPLOAD_BYTES,
            "questions": served.questions,
            "why_no_questions": served.why_no_questions,
            "updating": service.versions.is_updating,
            "failure": service.versions.failure or service.sorter.failure,
        }
    )


@router.get("/models")
def list_models(service: Served) -> AsciiJson:
    """Every version, newest first. An update has held-out `scores`, and `changes` as `htc-gym diff` gives them."""
    return AsciiJson({"in_use": service.current().version, "models": service.versions.all()})


@router.post("/models", status_code=202)
def update_the_model(service: Served) -> AsciiJson:
    """Start to learn from all the answers. The model in use goes on answering, until the new one takes its place."""
    service.start_update()
    return AsciiJson({"updating": True}, 202)


@router.put("/models/current")
def choose_a_model(body: Choice, service: Served) -> AsciiJson:
    """Go back, or forward, to a version. The documents that no one has touched are sorted again."""
    service.choose_version(body.version)
    return AsciiJson({"in_use": body.version})
