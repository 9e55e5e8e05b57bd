"""Whatever people and the operator do, in any order, the export says exactly what people saw and chose."""

import csv
import io
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from htc_gym.corpus import Documents
from htc_gym.model.model import Model
from htc_gym.model.options import PredictOptions
from htc_gym.model.promises import CannotPromise
from tests.asking import LEAVES, vague_rows
from tests.helpers import with_ancestors
from tests.server.servers import PRECISION, TAXONOMY, in_thread, wait_for

# So few texts that files share them, and hold copies.
TEXTS = [row["text"] for row in vague_rows(14, 11)]
files = st.lists(st.sampled_from(TEXTS), min_size=3, max_size=7)
precisions = st.sampled_from([0.3, PRECISION, 0.9999])
reviewers = st.sampled_from(["one", "two", "three"])
any_label = st.sampled_from(TAXONOMY.labels)


class Word(NamedTuple):
    """What a row was last left as. `labels` is None unless a person gave them all."""

    time: int = 0
    labels: frozenset | None = None
    has_yes_or_no: bool = False


@dataclass
class File:
    texts: list
    precision: float
    words: dict = field(default_factory=dict)  # By row
    undos: dict = field(default_factory=dict)  # By reviewer: each action's row, its time, and the word before it
    is_deleted: bool = False

    def word(self, row):
        return self.words.get(row, Word())

    def given(self, text):
        return [word for row, word in self.words.items() if self.texts[row] == text and word.labels is not None]


class Office(RuleBasedStateMachine):
    def __init__(self, run):
        super().__init__()
        self.run = run
        self.folder = tempfile.TemporaryDirectory()
        self.running = ExitStack()
        self.files = {}
        self.screens = {}  # By reviewer: the job and the turn that they are looking at
        self.clock = 0
        self.learned = {0: set()}  # By version: the texts that it was given answers about
        self.models = {}
        self.start()

    def start(self):
        self.server = self.running.enter_context(in_thread(self.run, Path(self.folder.name, "store")))
        wait_for(lambda: self.server.call("GET", "status")["questions"] == "ready")

    def teardown(self):
        self.running.close()
        self.folder.cleanup()

    def jobs(self):
        return [job for job, file in self.files.items() if not file.is_deleted]

    def some_job(self, data):
        return data.draw(st.sampled_from(self.jobs()))

    # The operator

    @initialize(texts=files)
    def begin(self, texts):
        self.upload(texts, PRECISION)
        self.server.triaged(self.jobs()[0])

    @precondition(lambda self: len(self.jobs()) < 3)
    @rule(texts=files, precision=precisions)
    def upload(self, texts, precision):
        content = "\n".join(["id,text", *(f"r{row},{text}" for row, text in enumerate(texts))])
        job = self.server.call("POST", "jobs", params={"name": "a.csv", "precision": precision}, content=content)
        self.files[job["id"]] = File(texts, precision)

    @rule(data=st.data(), precision=precisions)
    def change_precision(self, data, precision):
        job = self.some_job(data)
        self.server.call("PATCH", f"jobs/{job}", json={"precision": precision})
        self.files[job].precision = precision

    @precondition(
        lambda self: any(word.labels is not None for each in self.files.values() for word in each.words.values())
    )
    @rule()
    def update(self):
        self.server.call("POST", "models")
        status = wait_for(lambda: not (status := self.server.call("GET", "status"))["updating"] and status)
        if status["failure"]:  # Random labels may make a model that is refused.
            assert "clearly worse" in status["failure"]
            return
        said = [(word, file.texts[row]) for file in self.files.values() for row, word in file.words.items()]
        answered = sorted(each for each in said if each[0].labels is not None or each[0].has_yes_or_no)
        latest = {text: word for word, text in answered}
        self.learned[status["version"]] = set(latest)
        for text, word in latest.items():
            assert word.labels is None or set(self.server.labels_of(text)) == word.labels

    @rule(data=st.data())
    def choose_version(self, data):
        versions = [each["version"] for each in self.server.call("GET", "models")["models"]]
        self.server.call("PUT", "models/current", json={"version": data.draw(st.sampled_from(versions))})

    @precondition(lambda self: len(self.jobs()) > 1)
    @rule(data=st.data(), forget=st.booleans())
    def delete(self, data, forget):
        job = self.some_job(data)
        self.server.call("DELETE", f"jobs/{job}", params={"forget": forget})
        self.files[job].is_deleted = True
        if forget:
            del self.files[job]

    @rule()
    def restart(self):
        self.running.close()
        self.start()

    # The reviewers. Each acts on their screen, however old that is.

    def post(self, reviewer, job, action, **body):
        reply = self.server.post(f"/v1/jobs/{job}/{action}", json={"reviewer": reviewer, **body})
        assert reply.status_code in ((200, 409) if job in self.jobs() else (404,)), reply.text
        if not reply.is_success:
            return None
        self.screens[reviewer] = (job, reply.json())
        return reply.json()

    @rule(data=st.data(), reviewer=reviewers)
    def open_a_row(self, data, reviewer):
        job = self.some_job(data)
        self.post(reviewer, job, "next", row=data.draw(st.sampled_from(range(len(self.files[job].texts)))))

    def screen_of(self, reviewer, data):
        if reviewer not in self.screens or not self.screens[reviewer][1]["document"]:
            self.open_a_row(data, reviewer)
        job, turn = self.screens.get(reviewer, (None, {"document": None}))
        return (job, turn) if turn["document"] else (None, None)

    def act(self, reviewer, job, turn, action, labels_given=None, **body):
        """`labels_given` are those that the reviewer means to be all of the document's."""
        row = turn["document"]["row"]
        if not self.post(reviewer, job, action, row=row, revision=turn["document"]["revision"], **body):
            return
        file = self.files[job]
        before = file.word(row)
        self.clock += 1
        if action == "skip":
            word = before._replace(time=self.clock)
        elif labels_given is None:
            word = Word(self.clock, None, before.has_yes_or_no or body.get("reply", True) is not None)
        else:
            word = Word(self.clock, frozenset(with_ancestors(TAXONOMY, labels_given)), before.has_yes_or_no)
        file.words[row] = word
        file.undos.setdefault(reviewer, []).append((row, self.clock, before))

    @rule(data=st.data(), reviewer=reviewers, key=st.sampled_from(["accept", "none", 0, 1, 2]))
    def settle(self, data, reviewer, key):
        job, turn = self.screen_of(reviewer, data)
        if turn:
            labels = turn["labels"] if key == "accept" else []
            if isinstance(key, int):
                labels = [label["id"] for label in turn["choices"][key : key + 1]]
            self.act(reviewer, job, turn, "confirm", labels, labels=labels)

    @rule(data=st.data(), reviewer=reviewers, reply=st.sampled_from([True, False, None]), several=st.booleans())
    def answer(self, data, reviewer, reply, several):
        job, turn = self.screen_of(reviewer, data)
        if turn and turn["question"]:
            label = turn["question"]["id"]
            given = [label] if reply and not several and label in LEAVES else None
            self.act(reviewer, job, turn, "answer", given, label=label, reply=reply, several=several)

    @rule(data=st.data(), reviewer=reviewers, label=any_label, applies=st.booleans(), several=st.booleans())
    def edit(self, data, reviewer, label, applies, several):
        job, turn = self.screen_of(reviewer, data)
        if turn:
            self.act(reviewer, job, turn, "edit", label=label, applies=applies, several=several)

    @rule(data=st.data(), reviewer=reviewers)
    def skip(self, data, reviewer):
        job, turn = self.screen_of(reviewer, data)
        if turn and job in self.jobs():
            self.server.triaged(job)
            if self.server.results(job)[turn["document"]["row"]]["state"] == "waiting":
                self.act(reviewer, job, turn, "skip")

    @rule(data=st.data(), reviewer=reviewers)
    def undo(self, data, reviewer):
        job = self.some_job(data)
        file = self.files[job]
        if self.post(reviewer, job, "undo"):
            row, time, before = file.undos[reviewer].pop()
            assert file.word(row).time == time  # Nobody else has worked on it since.
            file.words[row] = before

    # What must hold

    def would_be_filed(self, version, texts, precision):
        """The labels that this version files each text under, or None, worked out without the server."""
        if version not in self.models:
            folder = Path(self.folder.name, "store.models", str(version)) if version else self.run
            self.models[version] = Model.load(folder, "cpu")
        try:
            predictions = self.models[version].predict(Documents(texts, texts), PredictOptions(precision=precision))
        except CannotPromise:
            return [None] * len(texts)
        # No promise covers a text that it has learned an answer about, even one that was undone since.
        return [
            None if each["review"] or each["id"] in self.learned[version] else each["labels"] for each in predictions
        ]

    def chosen(self, file, row, version):
        """The labels that a person gave this row, or else a copy of it. None if they gave none."""
        if file.word(row).time:
            return file.word(row).labels
        text = file.texts[row]
        of_copies = file.given(text)
        if not of_copies and text in self.learned[version]:
            of_copies = [word for other in self.files.values() for word in other.given(text)]
        return max(of_copies).labels if of_copies else None

    @invariant()
    def the_export_says_what_people_saw_and_chose(self):
        version = self.server.call("GET", "status")["version"]
        for job in self.jobs():
            file = self.files[job]
            filed = self.would_be_filed(version, file.texts, file.precision)
            # First at once, while the model may still be reading.
            for row, result in enumerate(self.server.results(job)):
                if file.word(row).labels is not None:
                    assert (set(result["labels"]), result["source"]) == (file.word(row).labels, "person")
                elif result["source"] == "model" and not result["review"]:
                    assert result["labels"] == filed[row]

            progress = self.server.triaged(job)
            results = self.server.results(job)
            sheet = csv.DictReader(io.StringIO(self.server.get(f"/v1/jobs/{job}/export").content.decode("utf-8-sig")))
            for row, (result, cells) in enumerate(zip(results, sheet, strict=True)):
                chosen = self.chosen(file, row, version)
                if chosen is not None:
                    assert (set(result["labels"]), result["source"], result["review"]) == (chosen, "person", False)
                elif file.word(row).time or filed[row] is None:
                    assert (result["source"], result["review"]) == ("model", True)
                else:
                    assert (result["labels"], result["source"], result["review"]) == (filed[row], "model", False)
                assert all(reply in (None, label in result["labels"]) for label, reply in result["answers"].items())
                assert (cells["predicted_source"], cells["needs_review"] == "yes") == (
                    result["source"],
                    result["review"],
                )
            for state in ("filed", "waiting", "reviewed"):
                assert progress[state] == sum(result["state"] == state for result in results)


@pytest.mark.slow
def test_any_history(asking_run, quick_updates):
    limits = settings(
        max_examples=12,
        stateful_step_count=40,
        deadline=None,
        derandomize=True,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: Office(asking_run), settings=limits)
