import pytest

from htc_gym.corpus import SPLITS, Corpus, Documents, RowNumber, Split
from htc_gym.taxonomy import Taxonomy, indicator

TAXONOMY = Taxonomy([("", "a")])


def split_of(ids, text=None):
    ids = list(map(str, ids))
    return Split(Documents(ids, [text or name for name in ids]), indicator([[0]] * len(ids), 1))


def homes(corpus):
    return {name: split for split in SPLITS for name in corpus.split(split).documents.ids}


def test_missing_splits_take_their_shares():
    corpus = Corpus.from_splits(TAXONOMY, split_of(range(10_000)))
    assert [len(corpus.split(name)) / 10_000 for name in SPLITS] == pytest.approx([0.7, 0.1, 0.2], abs=0.015)
    corpus = Corpus.from_splits(TAXONOMY, split_of(range(10_000)), test=split_of("x"))
    assert (len(corpus.dev), len(corpus.test)) == (pytest.approx(1000, abs=100), 1)


def test_a_document_keeps_its_split_when_others_come_and_move():
    small = homes(Corpus.from_splits(TAXONOMY, split_of(range(300))))
    assert small.items() <= homes(Corpus.from_splits(TAXONOMY, split_of(reversed(range(500))))).items()
    assert small != homes(Corpus.from_splits(TAXONOMY, split_of(range(300)), split_seed=1))


@pytest.mark.parametrize("seed", range(20))
def test_ten_documents_fill_every_split(seed):
    corpus = Corpus.from_splits(TAXONOMY, split_of(range(10)), split_seed=seed)
    assert all(len(corpus.split(name)) for name in SPLITS)
    assert len(homes(corpus)) == 10


def test_a_text_in_two_splits_only_warns(caplog):
    assert len(Corpus.from_splits(TAXONOMY, split_of("a", "same"), split_of("b", "same"), split_of("c"))) == 3
    assert "1 text(s) appear in more than one split" in caplog.text


def cut_by_text(texts, ids=None, **options):
    documents = Documents(ids or [*map(RowNumber, range(len(texts)))], texts)
    corpus = Corpus.from_splits(TAXONOMY, Split(documents, indicator([[0]] * len(texts), 1)), by_text=True, **options)
    return {(text, split) for split in SPLITS for text in corpus.split(split).documents.texts}


def test_without_ids_a_row_added_on_top_moves_no_other():
    texts = [f"text {number}" for number in range(300)]
    assert cut_by_text(texts) < cut_by_text(["new", *texts])
    assert cut_by_text(texts) != cut_by_text(texts, split_seed=1)


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("with_ids", [False, True])
def test_copies_of_a_document_stay_in_one_split(seed, with_ids):
    texts = [f"text {number}" for number in range(10)] * 3 + ["text 0"] * 40
    found = cut_by_text(texts, texts if with_ids else None, split_seed=seed)
    assert (len(found), {split for _, split in found}) == (10, set(SPLITS))


def test_spacing_and_an_id_saved_as_a_float_move_no_document():
    texts, ids = [f"text {number}" for number in range(50)], [str(number) for number in range(50)]
    spaced = cut_by_text([text.replace(" ", "\u00a0\n") for text in texts])
    assert {(" ".join(text.split()), split) for text, split in spaced} == cut_by_text(texts)
    assert cut_by_text(texts, [f"{name}.0" for name in ids]) == cut_by_text(texts, ids)


def test_ids_still_decide_where_there_are_any():
    ids = [str(number) for number in range(100)]
    assert cut_by_text(ids, ids) == set(homes(Corpus.from_splits(TAXONOMY, split_of(ids))).items())


def test_a_handful_of_texts_with_many_copies_are_all_trained_on():
    assert {text for text, split in cut_by_text(list("abcd") * 10) if split == "train"} == set("abcd")
