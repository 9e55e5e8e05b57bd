"""A scikit-learn estimator."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import ClassifierTags, Tags
from sklearn.utils.validation import check_is_fitted

from htc_gym.config.settings import TrainConfig
from htc_gym.corpus import Corpus, Documents, Split
from htc_gym.datasets.loading import read_new_taxonomy
from htc_gym.evaluation.held_out import labelled_for
from htc_gym.evaluation.promises import USUAL_PROMISES, PromiseTally
from htc_gym.io.documents.corpus_files import corpus_from_rows
from htc_gym.io.documents.in_memory import LabelLists, column_labels, documents_of, in_columns, rows_from
from htc_gym.io.documents.rows import Rows
from htc_gym.io.options import ReadOptions
from htc_gym.io.taxonomies import as_taxonomy
from htc_gym.io.taxonomies.options import own_flags
from htc_gym.levels import corpus_at_level
from htc_gym.model.asking import EnvPolicy
from htc_gym.model.files import FileJob, check_destination
from htc_gym.model.model import Model
from htc_gym.model.options import PredictOptions
from htc_gym.model.promises import PromiseWithdrawn
from htc_gym.model.scoring import USUAL_DEPTHS, RankingScorer
from htc_gym.model.shift import FEWEST_COMPARED
from htc_gym.model.sources import input_files
from htc_gym.model.triage import withdraw
from htc_gym.review.audit import Audit, audit_corpus, for_audit
from htc_gym.review.consult import Chooser, Consultation
from htc_gym.review.diff import diff_models
from htc_gym.review.estimate import USUAL_TARGET, estimate_file
from htc_gym.review.kept_answers import KeptAnswers
from htc_gym.review.pick import pick_documents
from htc_gym.review.questions import Review, start_reviews
from htc_gym.runs.guard import require_safe_output
from htc_gym.taxonomy import Taxonomy
from htc_gym.training.feedback import feedback_in_memory
from htc_gym.training.retrain import stripped
from htc_gym.training.train import resolve_config, train
from htc_gym.training.update import update_model
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log
from htc_gym.utils.validation import validate

_ARGUMENTS = ("agent", "encoder", "reward", "seed", "device")


class HTCClassifier(BaseEstimator):
    """Files texts, or the rows of a sparse matrix, into a label hierarchy. A tenth of them is held out as dev.

    Args:
        taxonomy: A `Taxonomy`, a file, a networkx DiGraph or a dict. By default the labels' paths make one.
        agent: The agent's name.
        encoder: The encoder's name, or None for the agent's own choice.
        reward: A reward's name, table or function, as in `gym.make`, or None for the agent's own choice.
        seed: The same seed gives the same model on a CPU.
        device: "auto", "cpu", "cuda" or "mps".
        levels: Whether a row of `y` such as `["Animal", "Mammal"]` is the levels of one path, as in HiClass, or
            separate labels. None leaves that to what the rows look like.
        settings: Any other settings of docs/settings.md, such as `{"max_labels": 3}`.

    Attributes:
        classes_: The `(L,)` label ids, once it is fitted. If `y` was a matrix of 0 and 1, those of its columns.

    Example:
        >>> import htc_gym
        >>> texts = ["lace and mud", "mud on the ankle", "strap for the beach", "beach in summer"]
        >>> labels = [["Shoes > Boots"], ["Shoes > Boots"], ["Shoes > Sandals"], ["Shoes > Sandals"]]
        >>> model = htc_gym.HTCClassifier(seed=0).fit(texts, labels)
        >>> model.predict(["so much mud"])
        [['Shoes', 'Shoes > Boots']]
        >>> model.predict_scores(["so much mud"])[0]["Shoes > Boots"] > 0.5
        True
        >>> model.predict_proba(["so much mud"]).shape
        (1, 3)
        >>> model.score(["a strap"], [["Shoes > Sandals"]])
        1.0
    """

    def __init__(
        self,
        *,
        taxonomy: Any = None,
        agent: str = "self-critical",
        encoder: str | None = None,
        reward: Any = None,
        seed: int = 0,
        device: str = "auto",
        levels: bool | None = None,
        settings: dict[str, Any] | None = None,
    ) -> None:
        self.taxonomy = taxonomy
        self.agent = agent
        self.encoder = encoder
        self.reward = reward
        self.seed = seed
        self.device = device
        self.levels = levels
        self.settings = settings

    def fit(self, X: Any, y: Any = None) -> Self:
        """Train on labelled documents, or start from the taxonomy alone.

        Args:
            X: N texts or pairs of texts, a pandas column or frame, or an `(N, features)` matrix, sparse or dense.
            y: For each document a label, a list of labels, or text such as `"A > B | C"`. It may also be the levels
                of paths, as in HiClass, or an `(N, L)` matrix of 0 and 1. A row that is None is not labelled yet.
                With a taxonomy, `y` may be left out, and `X` may then be empty.

        Returns:
            This estimator.

        Raises:
            InputError: If a setting is wrong, `X` and `y` cannot be read, or a label is not in the taxonomy.
        """
        config, rows, corpus = self._read_corpus(X, y)
        model = train(config, corpus=corpus)
        shapes: dict[str, Any] = {}
        if rows.indicator_columns:
            shapes["indicator_columns"] = column_labels(rows.indicator_columns, model.taxonomy, config)
        if rows.documents.vectors is not None:
            shapes["n_features_in"] = rows.documents.vectors.shape[1]
        return self._adopt(replace(model, data_info=model.data_info.model_copy(update=shapes)))

    def update(
        self,
        X: Any = None,
        y: Any = None,
        *,
        answers: Sequence[Mapping[str, bool | None] | None] | None = None,
        taxonomy: Any = None,
        mapping: Any = None,
        retrain: bool | None = None,
        allow_worse: bool = False,
        by: str = "",
        source: str = "person",
        take_back: Any = None,
    ) -> "HTCClassifier":
        """Learn from new or corrected documents, or follow a taxonomy that has changed. This model stays as it is.

        Args:
            X: N documents, of the kind that `fit` was given. With none, it learns from what `consult` brought.
            y: All the labels of each, in any form that `fit` takes. A row may be None.
            answers: For each document, a dict that says of single labels whether they apply, as `Review.answers` does.
            taxonomy: The new taxonomy, in any form that the constructor takes. `y` and `answers` then use its labels.
            mapping: What became of old labels: a file with the columns `old` and `new`, or a dict from each old label
                to a new one, to a list of them if it was split, or to None if it was removed.
            retrain: Whether to train again on all the documents that the model keeps, or only adjust it to these. By
                default it is adjusted while that is as good.
            allow_worse: Whether to return the new model even if it is clearly worse on held-out documents.
            by: The name of whoever gave `y` and `answers`, for `history`.
            source: "person", or "llm" if `y` is from a language model that you asked yourself. Its labels are then
                weighed as those of `consult` are, so include its answers for some documents whose labels are known.
            take_back: Documents whose latest labels or answers are withdrawn. What was said before stands again.

        Returns:
            The updated classifier. It predicts these documents as a person labelled or answered them.

        Raises:
            NotFittedError: If it has not been fitted.
            WorseUpdate: If the new model is clearly worse than this one on held-out documents.
            InputError: If the arguments cannot be read, a label is unknown, a label with documents has vanished with no
                mapping, or the change needs documents that the run does not keep.
        """
        check_is_fitted(self)
        old = self._model
        stored = old.config.taxonomy_options()
        parameters = self.get_params(deep=False)
        if taxonomy is not None:
            flags = own_flags(self.settings or {})  # They differ from the stored ones after `set_params`.
            changed_flags = () if flags == stored.flags else flags
            taxonomy = read_new_taxonomy(taxonomy, stored, changed_flags)
            parameters["taxonomy"] = taxonomy
        feedback = feedback_in_memory(X, y, answers, str(by), source, old, taxonomy, self.levels)
        if feedback is not None:
            self._check_width(X, feedback.documents)
        taken_back = None if take_back is None else self._documents(take_back)
        model = update_model(
            old, feedback, taxonomy, mapping, retrain, score=False, allow_worse=allow_worse, taken_back=taken_back
        )
        return type(self)(**parameters)._adopt(model)

    def strip(self) -> "HTCClassifier":
        """Make a copy to share, which holds nothing of any single document. This model stays as it is.

        Returns:
            The classifier, trained again on its own documents with `keep_documents=false`. It cannot be updated.

        Raises:
            NotFittedError: If it has not been fitted.
            InputError: If its documents cannot be had, or no three of them share a term.

        Example:
            >>> texts = [f"{word} for {name}" for name in ("Ann", "Bo", "Cy") for word in ("boots", "a tote")]
            >>> HTCClassifier().fit(texts, ["Shoes", "Bags"] * 3).strip().predict(["a tote"])
            [['Bags']]
        """
        check_is_fitted(self)
        parameters = self.get_params(deep=False)
        parameters["settings"] = (self.settings or {}) | {"keep_documents": False}
        return type(self)(**parameters)._adopt(stripped(self._model))

    def predict(
        self, X: Any, *, top_k: int | None = None, threshold: float | None = None, precision: float | None = None
    ) -> list[list[str]]:
        """Choose labels.

        Args:
            X: N documents, of the kind that `fit` was given.
            top_k: Give this many likeliest labels of those that documents are filed under directly, best first and
                without adding their ancestors. With `threshold` or `precision`, only those that pass it remain.
            threshold: Give every label whose probability is at least this.
            precision: Go only as deep as keeps the deepest labels this often right. `predict_details` also says which
                documents then need review.

        Returns:
            For each document, the ids of its labels and of all their ancestors. If `y` was a matrix of 0 and 1,
            `np.asarray` turns this list into such a matrix, and so scikit-learn's metrics take it.

        Raises:
            NotFittedError: If it has not been fitted.
            CannotPromise: If the model does not reach `precision`, or too few held-out documents show that it does.
                It is a `PromiseWithdrawn` if `X` as a whole is clearly unlike those documents.
            InputError: If `X` cannot be read, or holds vectors for a model of texts or the reverse. Also if an option
                is out of range, or both `threshold` and `precision` are given.
        """
        scores = self.predict_scores(X, top_k=top_k, threshold=threshold, precision=precision)
        return self._as_output([list(row) for row in scores])

    def predict_scores(
        self, X: Any, *, top_k: int | None = None, threshold: float | None = None, precision: float | None = None
    ) -> list[dict[str, float]]:
        """Choose labels, and say how sure each is.

        Args:
            X: N documents, of the kind that `fit` was given.
            top_k: As for `predict`.
            threshold: As for `predict`.
            precision: As for `predict`.

        Returns:
            For each document, a dict from the ids that `predict` gives to the probability that each is right.

        Raises:
            NotFittedError: If it has not been fitted.
            InputError: As for `predict`.
        """
        predictions, why_withdrawn = self._predict(X, top_k=top_k, threshold=threshold, precision=precision)
        # There is no flag here to say that labels rest on a promise which no longer holds.
        if why_withdrawn and any(row["labels"] and row["review"] for row in predictions):
            raise PromiseWithdrawn(why_withdrawn)
        if top_k is None:
            return [row["scores"] for row in predictions]
        if threshold is None and precision is None:
            return [row["top_scores"] for row in predictions]
        return [{label: row["scores"][label] for label in row["top"] if label in row["scores"]} for row in predictions]

    def predict_details(
        self,
        X: Any,
        *,
        top_k: int | None = None,
        threshold: float | None = None,
        precision: float | None = None,
        why: bool = False,
    ) -> list[dict[str, Any]]:
        """Give all that `htc-gym predict` prints, such as which documents need review.

        Args:
            X: N documents, of the kind that `fit` was given.
            top_k: Add `top` and `top_scores`: this many likeliest labels of those that documents are filed under.
            threshold: As for `predict`. It adds `review`, which is true unless a person has settled the document.
            precision: As for `predict`. It adds `review`. Where that is true, both add `review_reason`. If `X` as a
                whole is clearly unlike the held-out documents, the promise is withdrawn and all need review.
            why: Add `why`: for each deepest or top label, the words that counted most and the nearest documents.

        Returns:
            For each document, a dict with its `id`, `labels`, `scores` and `source`, and what the options add.

        Raises:
            NotFittedError: If it has not been fitted.
            InputError: As for `predict`.

        Example:
            >>> import htc_gym
            >>> model = htc_gym.HTCClassifier().fit(["mud boots", "a roomy tote"], ["Shoes", "Bags"])
            >>> tote, blank = model.predict_details(["a tote", ""], threshold=0.5, why=True)
            >>> tote["labels"], tote["review"], tote["why"]["Bags"]["nearest"][0]["text"]
            (['Bags'], True, 'a roomy tote')
            >>> blank["labels"], blank["review_reason"]
            ([], 'empty')
        """
        predictions, why_withdrawn = self._predict(X, top_k=top_k, threshold=threshold, precision=precision, why=why)
        if why_withdrawn:
            log.warning("%s", why_withdrawn)
        return predictions

    def predict_file(
        self, file: str | os.PathLike[str], out: str | os.PathLike[str], *, keep_columns: bool = False, **options: Any
    ) -> int:
        """Label a file of documents, as `htc-gym predict RUN FILE --out OUT` does.

        Args:
            file: Any file that the command reads.
            out: The file to write. Its ending gives the format.
            keep_columns: Whether `out` is a copy of `file`, with the labels and the review flag in new columns.
            **options: Those of `predict_details`, and the settings for reading a file, such as `text_column`.

        Returns:
            The number of documents.

        Raises:
            NotFittedError: If it has not been fitted.
            PromiseWithdrawn: If the file is clearly unlike the held-out documents. `out` is written, with no row filed.
            InputError: As for `predict`. Also if `file` cannot be read, or `out` has an unknown ending, or is `file`
                itself, the model's training data or part of a run.

        Example:
            >>> import pathlib, tempfile, htc_gym
            >>> model = htc_gym.HTCClassifier().fit(["mud boots", "a roomy tote"], ["Shoes", "Bags"])
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     mine, back = pathlib.Path(folder, "mine.csv"), pathlib.Path(folder, "back.csv")
            ...     _ = mine.write_text("price;text\\n30;a tote\\n")
            ...     model.predict_file(mine, back, keep_columns=True)
            ...     back.read_text().split("\\n")[1].split(";")[:3]
            1
            ['30', 'a tote', 'Bags']
        """
        check_is_fitted(self)
        for_predicting = {key: options.pop(key) for key in PredictOptions.model_fields if key in options}
        predict_options = validate(PredictOptions, for_predicting)
        check_destination(Path(out), keep_columns)
        require_safe_output(Path(out), [Path(file), *input_files(self._model.config)])
        job = FileJob(self._model, Path(file), validate(ReadOptions, options), predict_options, keep_columns)
        count = job.write(Path(out))
        job.require_promise_kept()
        return count

    def predict_proba(self, X: Any) -> np.ndarray:
        """Give every label a probability.

        Args:
            X: N documents, of the kind that `fit` was given.

        Returns:
            `(N, L)` probabilities, in the order of `classes_`. A label's is never above its parent's.

        Raises:
            NotFittedError: If it has not been fitted.
            InputError: If `X` cannot be read, or holds vectors for a model of texts or the reverse.
        """
        check_is_fitted(self)
        scores = self._model.all_scores(self._documents(X))
        if self._columns:
            return in_columns(scores, self._model.taxonomy, self._columns)
        return scores

    def score(self, X: Any, y: Any) -> float:
        """Score the predictions against gold labels.

        Args:
            X: N documents, of the kind that `fit` was given.
            y: Their labels, in any form that `fit` takes.

        Returns:
            Samples-F1, from 0 to 1. A label that `fit` never met counts as missed.

        Raises:
            NotFittedError: If it has not been fitted.
            InputError: If `X` cannot be read, or holds vectors for a model of texts or the reverse.
        """
        split, gold_taxonomy = self._labelled(X, y)
        return self._model.evaluate(split, gold_taxonomy=gold_taxonomy)["samples_f1"]

    def score_ranking(
        self, X: Any, y: Any, *, top_k: int | Sequence[int] = USUAL_DEPTHS, leave_out: Sequence[str] = ()
    ) -> dict[str, float]:
        """Score how the labels are ranked, as `htc-gym evaluate` does.

        Args:
            X: N documents, of the kind that `fit` was given.
            y: Their labels, in any form that `fit` takes.
            top_k: The value of k, or several.
            leave_out: Labels that no measure counts, such as roots that every document has.

        Returns:
            `precision_at_K`, `recall_at_K` and `ndcg_at_K` for each k, and `mrr`, all over the labels that documents
            are filed under directly. Also `micro_average_precision`, over all labels with their ancestors.

        Raises:
            NotFittedError: If it has not been fitted.
            InputError: If `X` or `y` cannot be read, a k is not a positive whole number, or a label to leave out is
                unknown.

        Example:
            >>> import htc_gym
            >>> model = htc_gym.HTCClassifier().fit(["mud boots", "a roomy tote"], ["Shoes", "Bags"])
            >>> scores = model.score_ranking(["a tote", "boots"], ["Bags", "Bags"], top_k=1)
            >>> scores["precision_at_1"], scores["mrr"]
            (0.5, 0.75)
        """
        split, gold_taxonomy = self._labelled(X, y)
        depths = np.atleast_1d(top_k).tolist()
        if isinstance(leave_out, str):
            leave_out = [leave_out]
        scorer = RankingScorer(self._model, gold_taxonomy, depths, leave_out)
        scorer.predict(split)
        return scorer.scores()

    def score_promises(self, X: Any, y: Any, precisions: Sequence[float] = USUAL_PROMISES) -> list[dict[str, Any]]:
        """Show precision against the share of documents that are filed with no review.

        Args:
            X: N documents, of the kind that `fit` was given.
            y: Their labels, in any form that `fit` takes.
            precisions: The promises to try.

        Returns:
            A dict for each promise, lowest first, as `htc-gym evaluate --precision P --json` gives under `promises`. It
            has `promised`, and either `refused`, which says why, or `precision`, `micro_recall`, `filed`,
            `filed_precision`, `out_of_scope` and `deepest_labels`. A precision over no labels is None.

        Raises:
            NotFittedError: If it has not been fitted.
            InputError: If `X` or `y` cannot be read, or a precision is not between 0 and 1.

        Example:
            >>> import htc_gym
            >>> texts = [f"{word} number {number}" for number in range(200) for word in ("boots", "tote")]
            >>> model = htc_gym.HTCClassifier(agent="svm").fit(texts, ["Shoes", "Bags"] * 200)
            >>> kept, refused = model.score_promises(["tote number 7"], ["Bags"], [0.8, 0.99])
            >>> kept["precision"], kept["filed"], "refused" in refused
            (1.0, 1.0, True)
        """
        split, gold_taxonomy = self._labelled(X, y)
        tally = PromiseTally(self._model, precisions)
        tally.add(split, self._model.predict_with_gold(split, gold_taxonomy=gold_taxonomy))
        return tally.scores()

    def review(
        self,
        X: Any,
        ask: Callable[[int, str], bool | None],
        cost: float | None = None,
        *,
        budget: int | None = None,
        error: float | None = None,
    ) -> list[list[str]]:
        """Choose labels, after asking a reviewer the questions that are worth their cost.

        Documents are taken one at a time, in order. A model that was trained without `ask` asks by a rule. Its first
        review learns the belief, which takes about as long as training did, and the result is cached.

        Args:
            X: N documents, of the kind that `fit` was given.
            ask: A function of a row of `X` and a label's id. It returns True if the label applies, False if it does
                not, or None for "don't know".
            cost: What a question costs, where a document's F1 is at most 1. The default is the run's, or 0.02.
            budget: The most questions about one document. The default is the run's, or 12.
            error: How likely an answer is to be wrong. The default is the run's, or 0, at which every answer is obeyed.

        Returns:
            For each document, the ids of its labels and of all their ancestors.

        Raises:
            NotFittedError: If it has not been fitted.
            InputError: If `X` cannot be read, a term is out of range, `ask` returns anything else, or the model neither
                asks nor has the evidence encoder.
        """
        check_is_fitted(self)
        terms = self._model.interviewers.terms(cost, budget, error)
        labels = []
        for row, review in enumerate(start_reviews(self._model, self._documents(X), terms)):
            while review.question is not None:
                review.answer(ask(row, review.question))
            labels.append(review.labels)
        return self._as_output(labels)

    def start_review(
        self, document: Any, cost: float | None = None, *, budget: int | None = None, error: float | None = None
    ) -> Review:
        """Begin a review that the caller drives one question at a time, as a page or a chat must.

        Args:
            document: One text, one pair of texts or one row of a matrix.
            cost: As for `review`.
            budget: As for `review`.
            error: As for `review`.

        Returns:
            The `htc_gym.review.Review`.

        Raises:
            NotFittedError: If it has not been fitted.
            InputError: As for `review`, or if `document` holds several.
        """
        check_is_fitted(self)
        X = document if np.ndim(document) == 2 else [document]
        documents = self._documents(X)
        if len(documents) != 1:
            raise InputError(f"start_review takes one document, not {len(documents)}")
        terms = self._model.interviewers.terms(cost, budget, error)
        return next(start_reviews(self._model, documents, terms))

    def consult(self, X: Any, llm: Chooser, *, precision: float | None = None) -> "HTCClassifier":
        """Let a language model review the documents that the model is unsure of. This model stays as it is.

        It is first measured on documents whose labels are known. Its answers are kept on disk as they come, so after
        a failure or an interrupt the same call goes on from there.

        Args:
            X: N texts, or pairs of texts.
            llm: An `htc_gym.llm.LanguageModel`.
            precision: The one that you will predict with, if any. It is then also asked where a confirmation could
                have a document filed.

        Returns:
            The classifier with those answers. `predict`, `pick` and `estimate` combine them with the model's
            probabilities as far as they proved right, and `update` learns from the sure ones.

        Raises:
            NotFittedError: If it has not been fitted.
            LanguageModelError: If the endpoint fails.
            InputError: If `X` cannot be read or holds vectors, or the answers cannot be kept.
        """
        check_is_fitted(self)
        validate(PredictOptions, {"precision": precision})
        with KeptAnswers(llm.identity, self._model) as keeper:
            consultation = Consultation(self._model, self._documents(X), llm, keeper, precision)
            consultation.run()
        log.info("%s", llm.usage)
        return type(self)(**self.get_params(deep=False))._adopt(consultation.result())

    @property
    def llm_(self) -> dict[str, Any] | None:
        """What is known of the language model that was consulted, or None. docs/llm-review.md lists the keys."""
        check_is_fitted(self)
        llm = self._model.llm
        return None if llm is None else {"name": llm.answers.name, "answers": len(llm.answers), **llm.verdict._asdict()}

    def pick(self, X: Any, count: int) -> list[int]:
        """Choose the documents that are most worth labelling next.

        Args:
            X: N documents, of the kind that `fit` was given. Those that the model has labels for are passed over, as
                are copies and empty texts.
            count: How many to choose. If fewer are left, all are chosen.

        Returns:
            Their positions in `X`, best first. Those that are drawn at random, for `estimate`, are spread among them.

        Raises:
            NotFittedError: If it has not been fitted.
            InputError: If `X` cannot be read, or `count` is not a positive whole number.

        Example:
            >>> model = HTCClassifier().fit(["mud boots", "a roomy tote"], ["Shoes", "Bags"])
            >>> model.pick(["mud boots", "a woollen hat", "a woollen hat"], 1)
            [1]
        """
        check_is_fitted(self)
        return pick_documents(self._model, self._documents(X), count).rows

    def estimate(self, X: Any, target: float = USUAL_TARGET) -> dict[str, Any]:
        """Say what share of the documents `predict` gets exactly right, counting those that people have labelled.

        Args:
            X: The N documents of a whole file, of the kind that `fit` was given.
            target: The accuracy for which to count the labels that are still needed.

        Returns:
            What `htc-gym estimate --json` prints. `accuracy` has a 95% interval from `low` to `high`. It is None until
            enough rows are labelled, and `missing_labels` then says how many more from `pick` that takes.

        Raises:
            NotFittedError: If it has not been fitted.
            InputError: If `X` cannot be read or has no text, `target` is no share, or the run keeps no documents.

        Example:
            >>> texts = [f"{word} number {number}" for number in range(300) for word in ("boots", "tote")]
            >>> model = HTCClassifier(taxonomy={"Shoes": [], "Bags": []}).fit(texts)
            >>> model.estimate(texts)["missing_labels"]
            100
            >>> rows = model.pick(texts, 100)
            >>> model = model.update([texts[row] for row in rows], [("Shoes", "Bags")[row % 2] for row in rows])
            >>> model.estimate(texts)["accuracy"] > 0.9
            True
        """
        check_is_fitted(self)
        return estimate_file(self._model, self._documents(X), target)

    def history(self, X: Any) -> list[list[dict[str, Any]]]:
        """Show who has said what about each document, and when.

        Args:
            X: N documents, of the kind that `fit` was given.

        Returns:
            For each document its entries, beginning with the one that stands. Each has `source`, `by`, `time`,
            `at_random`, the `labels` that apply, those `denied`, and whether the labels are `complete`.

        Raises:
            NotFittedError: If it has not been fitted.
            InputError: If `X` cannot be read.

        Example:
            >>> model = HTCClassifier().fit(["mud boots", "a roomy tote"], ["Shoes", "Bags"])
            >>> (entries,) = model.update(["clogs"], ["Shoes"], by="day shift").history(["clogs"])
            >>> entries[0]["by"], entries[0]["labels"]
            ('day shift', ['Shoes'])
        """
        check_is_fitted(self)
        return [self._model.history(key) for key in self._documents(X).hashes()]

    def diff(self, new: "HTCClassifier", X: Any, examples: int = 10) -> dict[str, Any]:
        """Show what would change if another model replaced this one. A label that was only renamed is no change.

        Args:
            new: The other model, which may have another taxonomy.
            X: N documents, of the kind that `fit` was given.
            examples: How many changed documents to give in full.

        Returns:
            What `htc-gym diff --json` prints: the numbers of `documents` and of those `changed`, the gains and losses
            of `labels`, some `examples`, and the ids that were `renamed`.

        Raises:
            NotFittedError: If either has not been fitted.
            InputError: If `X` cannot be read, or holds vectors for a model of texts or the reverse.

        Example:
            >>> texts = ["mud boots", "a roomy tote"]
            >>> old, new = (HTCClassifier().fit(texts, ["Shoes", other]) for other in ("Bags", "Totes"))
            >>> [(change["lost"], change["gained"]) for change in old.diff(new, texts)["examples"]]
            [(['Bags'], ['Totes'])]
        """
        check_is_fitted(self)
        check_is_fitted(new)
        return diff_models(self._model, new._model, self._documents(X), examples)

    def audit(self, X: Any, y: Any) -> Audit:
        """Find the documents whose labels are most likely wrong, and the labels that may be one.

        Each document is judged by evidence from the others. The estimator need not be fitted, and is left as it is.

        Args:
            X: N documents, in any form that `fit` takes.
            y: Their labels, in any form that `fit` takes. A row that is None is left out.

        Returns:
            The `suspects`, most suspect first, and the confused `pairs`. A document's `id` is its position in `X`, as
            text, unless `X` is a frame with a column of ids. `Audit` has an example.

        Raises:
            InputError: If `X` and `y` cannot be read, or fewer than two different documents have labels.
        """
        config, _, corpus = self._read_corpus(X, y)
        return audit_corpus(corpus, for_audit(config), config.seed)

    def as_policy(self) -> Callable[[dict[str, np.ndarray], np.ndarray], np.ndarray]:
        """Let the model act in an env that has its data and its evidence encoder.

        Returns:
            A function of batched observations and masks, as `htc_gym.evaluate` takes.

        Raises:
            NotFittedError: If it has not been fitted.
            InputError: If the model has another encoder.
        """
        check_is_fitted(self)
        return EnvPolicy(self._model.agent)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a run folder, which `load` and the `htc-gym` command can open.

        Args:
            path: A folder that is new or empty.

        Raises:
            NotFittedError: If it has not been fitted.
            InputError: If the folder holds anything, is in use, or cannot be created.
        """
        check_is_fitted(self)
        self._model.save(Path(path))

    def __sklearn_tags__(self) -> Tags:
        # If its type were "classifier", cross-validation would try to stratify, and refuse lists of labels.
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        tags.input_tags.sparse = True
        tags.target_tags.required = self.taxonomy is None
        tags.classifier_tags = ClassifierTags(multi_label=True)
        return tags

    def _predict(self, X: Any, **given: Any) -> tuple[list[dict[str, Any]], str]:
        """Return the predictions, and why any promise was withdrawn, or "" if it was not."""
        if not hasattr(self, "classes_"):  # The whole check is slow beside the work on one text.
            check_is_fitted(self)
        options = validate(PredictOptions, given)
        documents = self._documents(X)
        if options.precision is None or len(documents) < FEWEST_COMPARED:
            return list(self._model.predict(documents, options)), ""
        watch = self._model.shift_watch()
        predictions = list(self._model.predict(documents, options, watch=watch))
        if watch.reason:
            withdraw(predictions)
        return predictions, watch.reason

    def _read_corpus(self, X: Any, y: Any) -> tuple[TrainConfig, Rows, Corpus]:
        given = {name: getattr(self, name) for name in _ARGUMENTS if getattr(self, name) is not None}
        config = resolve_config(given | (self.settings or {}))
        source = config.taxonomy if self.taxonomy is None else self.taxonomy
        taxonomy = None if source is None else as_taxonomy(source, config.taxonomy_options())
        rows = rows_from(X, y, config, taxonomy, self.levels)
        corpus = corpus_from_rows({"train": rows}, taxonomy, config.split_seed, config, has_test=False)
        return config, rows, corpus_at_level(corpus, config.level)

    def _adopt(self, model: Model) -> Self:
        self._model = model
        self.classes_ = np.array(self._columns or model.taxonomy.labels, object)
        return self

    @property
    def n_features_in_(self) -> int:
        """The number of columns in `X`, if it was fitted on a matrix."""
        check_is_fitted(self)
        if self._model.data_info.n_features_in is None:
            raise AttributeError("n_features_in_ is known only after `fit` on a matrix")
        return self._model.data_info.n_features_in

    @property
    def _columns(self) -> list[str]:
        """The label of each column of `y`, or nothing unless that was a matrix of 0 and 1."""
        return self._model.data_info.indicator_columns

    def _as_output(self, labels: list[list[str]]) -> list[list[str]]:
        """If `y` was a matrix of 0 and 1, return lists that NumPy can turn into one."""
        if self._columns:
            return LabelLists(labels, self._columns)
        return labels

    def _documents(self, X: Any) -> Documents:
        documents = documents_of(X, self._model.config, self._model.text_columns)
        self._check_width(X, documents)
        return documents

    def _labelled(self, X: Any, y: Any) -> tuple[Split, Taxonomy]:
        """Return the documents with their gold, and the taxonomy of that, which may have new labels."""
        check_is_fitted(self)
        config = self._model.config
        taxonomy = self._model.taxonomy
        rows = rows_from(X, y, config, taxonomy, self.levels, self._model.text_columns, self._columns)
        self._check_width(X, rows.documents)
        splits, gold_taxonomy = labelled_for(taxonomy, [rows], config)
        return next(splits), gold_taxonomy

    def _check_width(self, X: Any, documents: Documents) -> None:
        # A sparse matrix from an svmlight file is only as wide as its last feature, so it may have any width.
        if documents.vectors is None or sparse.issparse(X):
            return
        width = documents.vectors.shape[1]
        expected = self._model.data_info.n_features_in
        if expected is not None and width != expected:
            raise InputError(
                f"X has {width} features, but {type(self).__name__} is expecting {expected} features as input"
            )


def load(
    path: str | os.PathLike[str],
    *,
    device: str = "auto",
    trust_code: bool = False,
    model_folder: str | os.PathLike[str] | None = None,
) -> HTCClassifier:
    """Open a run folder from `htc-gym train` or from `HTCClassifier.save`.

    Args:
        path: The run folder.
        device: "auto", "cpu", "cuda" or "mps". A run loads on any device, wherever it was trained.
        trust_code: Whether to import an agent or encoder of the user's own that the run names. That runs its code.
        model_folder: Where the run's pretrained model is now, if it has moved. It must be the same model.

    Returns:
        The fitted classifier.

    Raises:
        InputError: If the folder is missing, unfinished, damaged or of a newer format, or needs `trust_code`. Also
            if its pretrained model cannot be found, or is not the one that it was trained with.

    Example:
        >>> import tempfile, htc_gym
        >>> with tempfile.TemporaryDirectory() as run:
        ...     htc_gym.HTCClassifier().fit(["mud boots", "a roomy tote"], ["Shoes", "Bags"]).save(run)
        ...     htc_gym.load(run).predict(["a tote"])
        [['Bags']]
    """
    moved_model = None if model_folder is None else Path(model_folder)
    model = Model.load(Path(path), device, trust_code, moved_model)
    config = model.config
    # The limits that training adopted describe its data, so a later `fit` must infer its own.
    settings = config.model_dump(
        exclude={"dataset", "data", "data_options", "taxonomy", *config.internal, *model.data_info.inferred_limits}
    )
    arguments = {name: settings.pop(name) for name in _ARGUMENTS}
    taxonomy = None if model.taxonomy.derived else model.taxonomy
    return HTCClassifier(taxonomy=taxonomy, settings=settings, **arguments)._adopt(model)
