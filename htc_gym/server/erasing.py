"""Erasing a job: its rows, the versions that learned from it, and what the other versions' reports quote of it."""

from collections.abc import Collection
from typing import Any

from htc_gym.runs.folder import delete_run
from htc_gym.server.store import Job, Store


def versions_taught_by(store: Store, job: Job) -> set[int]:
    """The versions, of any run, that learned from the job. Each keeps the texts that it learned from."""
    has_answers = store.documents.has_answers(job.id)
    taught = set()
    for version, report in store.models.reports_since(job.created).items():
        if "jobs" in report:
            if job.id in report["jobs"]:
                taught.add(version)
        elif has_answers:  # A stored report may not list its jobs.
            taught.add(version)
    return taught


def erase_job(store: Store, job: Job) -> None:
    """No update may be under way. The job's own rows go last, so that an erasure that is cut short can be repeated."""
    store.models.delete(versions_taught_by(store, job))
    _delete_unlisted_versions(store)
    names = store.documents.names(job.id)
    for version, report in store.models.reports_since(job.created).items():
        store.models.set_report(version, _without_examples(report, names))
    store.jobs.delete(job.id)
    store.compact()


def _delete_unlisted_versions(store: Store) -> None:
    """These include what a killed update has left, which may have learned from any job."""
    listed = store.models.reports_since()
    for folder in list(store.models_folder.glob("*")):
        if folder.name.isdecimal() and int(folder.name) not in listed and folder.is_dir() and not folder.is_symlink():
            delete_run(folder)


def _without_examples(report: Any, names: Collection[str]) -> Any:
    """A report, or a part of one, without the quoted documents that have one of these ids."""
    if isinstance(report, dict):
        return {key: _without_examples(part, names) for key, part in report.items()}
    if isinstance(report, list):
        kept = [part for part in report if not (isinstance(part, dict) and part.get("id") in names)]
        return [_without_examples(part, names) for part in kept]
    return report
