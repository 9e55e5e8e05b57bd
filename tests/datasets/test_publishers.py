"""Every file here is made up, in the layout that its publisher describes."""

import contextlib
import io
import json
import tarfile
import zipfile

import gymnasium as gym
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from htc_gym import InputError
from htc_gym.corpus import SPLITS
from htc_gym.datasets.loading import CorpusConfig, load_corpus
from htc_gym.io.taxonomies import read_taxonomy
from tests.helpers import damaged, write_corpus
from tests.io.samples import save


def jsonl(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def newsml(item, *codes):
    listed = "".join(f'<code code="{code}"/>' for code in codes)
    return (
        f'<?xml version="1.0" encoding="iso-8859-1"?><newsitem itemid="{item}"><headline>Caf\u00e9</headline>'
        f"<text><p>one &amp; {item}</p><p>two</p></text><metadata>"
        '<codes class="bip:countries:1.0"><code code="UK"/></codes>'
        f'<codes class="bip:topics:1.0">{listed}</codes></metadata></newsitem>'
    ).encode("latin-1")


def nitf(text, *paths):
    listed = "".join(f'<classifier type="taxonomic_classifier">{path}</classifier>' for path in paths)
    return (
        '<!DOCTYPE nitf SYSTEM "nitf-3-3.dtd"><nitf><head><docdata><identified-content>'
        f'<classifier type="descriptor">Other</classifier>{listed}</identified-content></docdata></head>'
        '<body><body.content><block class="lead_paragraph"><p>lead</p></block>'
        f'<block class="full_text"><p>{text}</p></block></body.content></body></nitf>'
    ).encode()


CATEGORIES = [
    {"alias": "food", "title": "Food", "parents": []},
    {"alias": "shops", "title": "Shopping", "parents": []},
    {"alias": "beer", "title": "Beer, Wine & Spirits", "parents": ["food", "shops"]},
    {"alias": "tea", "title": "Tea", "parents": ["food"]},
]
TITLES = ["Beer, Wine & Spirits, Gone", ["Beer, Wine & Spirits"], "Tea, Food", None, "Food"]
PAIR = {"sentence1": 'He said "yes', "sentence2": "No", "gold_label": "contradiction"}
RELEASES = {
    "tokens": {
        "lyrl2004_tokens_train.dat": ".I 2286\n.W\nrecov excit\nmexic\n\n",
        "lyrl2004_tokens_test_pt0.dat": ".I 26151\n.W\nsoccer\n\n",
        "rcv1-v2.topics.qrels": "E11 2286 1\nECAT 2286 1\nGSPO 26151 1\nGCAT 26151 1\n",
    },
    "newsml": {"1.xml": newsml(2286, "C15", "CCAT"), "2.xml": newsml(26151, "CCAT"), "3.xml": newsml(9)},
    "nyt": {
        "1.xml": nitf("one", "Top/News/World/Europe/France"),
        "2.xml": nitf("two", "Top/News/World/Europe", "Top/Opinion"),
    },
    "yelp": {
        "categories.json": json.dumps(CATEGORIES),
        "yelp_academic_dataset_business.json": jsonl(
            {"business_id": f"b{i}", "categories": row} for i, row in enumerate(TITLES)
        ),
        "yelp_academic_dataset_review.json": jsonl(
            {"business_id": f"b{i}", "text": f"r{n}"} for n in range(12) for i in range(5) if i < 4 or n < 4
        ),
    },
    "xnli": {
        "multinli_1.0_train.jsonl": jsonl([PAIR, PAIR | {"gold_label": "-"}]),
        "xnli.dev.tsv": "language\tgold_label\tparse\tsentence1\tsentence2\n"
        'de\tneutral\t\tJa\tNein\nen\tentailment\t\t"A\tB\n',
        "xnli.test.jsonl": jsonl([PAIR | {"language": "en", "sentence1": "C"}, PAIR | {"language": "fr"}]),
    },
}
OPTIONS = {"nyt": {"min_documents": 2}, "yelp": {"min_businesses": 2}}


def load(folder, release, changed=None, **options):
    for name, content in (RELEASES[release] | (changed or {})).items():
        save(folder, name, content)
    return load_corpus(CorpusConfig(data=folder, data_options=OPTIONS.get(release, {}) | options))


def contents(corpus, splits=SPLITS):
    return {
        name: (text, [corpus.taxonomy.labels[i] for i in row.nonzero()[0]])
        for part in map(corpus.split, splits)
        for name, text, row in zip(part.documents.ids, part.documents.full_texts(), part.gold.toarray(), strict=True)
    }


def test_rcv1_from_tokens_keeps_the_chronological_split(tmp_path):
    corpus = load(tmp_path, "tokens")
    assert contents(corpus, ["train"]) == {"2286": ("recov excit mexic", ["E11", "ECAT"])}
    assert (corpus.test.documents.ids, corpus.taxonomy.depth) == (["26151"], 2)
    hierarchy = "".join(
        f"parent: {a} child: {b}\n"
        for a, b in map(str.split, ["None Root", "Root ECAT", "ECAT E11", "ECAT E99", "Root GCAT", "GCAT GSPO"])
    )
    assert load(tmp_path, "tokens", {"rcv1.topics.hier.orig": hierarchy}).taxonomy.labels == [
        "ECAT",
        "E11",
        "GCAT",
        "GSPO",
    ]


def test_rcv1s_id_gives_its_actions_in_one_order_from_every_source(tmp_path, caplog):
    edges = [("", "GCAT"), ("", "ECAT"), ("GCAT", "GSPO"), ("ECAT", "E11")]
    hierarchy = "".join(f"parent: {parent or 'Root'} child: {child}\n" for parent, child in edges)
    for name in ("tokens", "listed"):
        (tmp_path / name).mkdir()
    load(tmp_path / "tokens", "tokens")
    load(tmp_path / "listed", "tokens", {"rcv1.topics.hier.orig": "parent: None child: Root\n" + hierarchy})
    write_corpus(tmp_path / "vectors", edges)
    save(tmp_path / "vectors", "train.svm", "E11 1:0.5\n")
    for name in ("tokens", "listed", "vectors"):
        assert "only vectors" not in caplog.text
        env = gym.make("HTC-RCV1-v0", data=tmp_path / name, encoder="index")
        assert env.unwrapped.taxonomy.labels == ["E11", "ECAT", "GCAT", "GSPO"]
        env.reset()
        assert [env.step(action) for action in (1, 0, 4)][-1][-1]["f1"] == 1
    assert "lyrl2004_tokens" in caplog.text.partition("only vectors")[2]


def test_rcv1_from_newsml_files_and_daily_zips(tmp_path):
    with zipfile.ZipFile(tmp_path / "19960820.zip", "w") as archive:
        archive.writestr("3000newsML.xml", newsml(3000, "CCAT"))
    assert contents(load(tmp_path, "newsml"), ["train"]) == {
        "2286": ("Caf\u00e9\none & 2286\ntwo", ["C15", "CCAT"]),
        "3000": ("Caf\u00e9\none & 3000\ntwo", ["CCAT"]),
    }
    assert len(gym.make("HTC-RCV1-v0", data=tmp_path, split="test").unwrapped.documents) == 1


@pytest.mark.parametrize("name", ["rcv1-v2.regions.qrels", "rcv1-v2.industries.qrels", "._rcv1-v2.topics.qrels"])
def test_rcv1_never_takes_another_kind_of_qrels_for_the_topics(tmp_path, name):
    other, tokens, articles = {name: "UK 2286 1\nUK 26151 1\n"}, tmp_path / "tokens", tmp_path / "articles"
    for folder in (tokens, articles):
        folder.mkdir()
    assert load(articles, "newsml", other).taxonomy.labels == ["C15", "CCAT"]
    assert "UK" not in load(tokens, "tokens", other).taxonomy.labels
    (tokens / "rcv1-v2.topics.qrels").rename(tokens / "mine.qrels")
    assert "E11" in load_corpus(CorpusConfig(data=tokens)).taxonomy.labels
    (tokens / "mine.qrels").unlink()
    for data in (tokens, tokens / "lyrl2004_tokens_train.dat"):
        with pytest.raises(InputError, match=r"rcv1-v2\.topics\.qrels"):
            load_corpus(CorpusConfig(data=data))


def test_nyt_can_count_its_levels_from_below_the_sections(tmp_path):
    articles = {
        "2.xml": nitf("two", "Top/News/World/Europe/France/Paris", "Top/Opinion"),
        "3.xml": nitf("x", "Top/News"),
    }
    corpus = load(tmp_path, "nyt", articles, skip_levels=1)
    labels = ["Top/News/World", "Top/News/World/Europe", "Top/News/World/Europe/France"]
    assert contents(corpus) == {"1": ("one", labels), "2": ("two", labels)}
    assert corpus.taxonomy.levels.tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("options", "count"), [({}, 82), ({"skip_levels": 1}, 125), ({"depth": 4}, 129), ({"depth": 8}, 166)]
)
def test_nyt_readings_keep_as_much_of_the_published_taxonomy_as_the_manual_says(real_data, tmp_path, options, count):
    paths = read_taxonomy(real_data / "formats" / "nyt.taxonomy").labels
    articles = {"1.xml": nitf("one", *paths), "2.xml": nitf("two", *paths)}
    assert len(load(tmp_path, "nyt", articles, **options).taxonomy) == count


def test_nyt_keeps_three_levels_of_frequent_labels_and_samples(tmp_path):
    labels = ["Top/News", "Top/News/World", "Top/News/World/Europe"]
    assert contents(load(tmp_path, "nyt")) == {"1": ("one", labels), "2": ("two", labels)}
    with tarfile.open(tmp_path / "01.tgz", "w:gz") as archive:
        for number in range(10, 210):
            member = tarfile.TarInfo(f"01/{number}.xml")
            member.size = len(content := nitf(number, "Top/News"))
            archive.addfile(member, io.BytesIO(content))
    corpus = load(tmp_path, "nyt", documents=100)
    assert (len(corpus), len(corpus.test)) == (100, 30)


def test_yelp_drops_rare_categories_and_businesses_with_few_reviews(tmp_path):
    corpus, text = load(tmp_path, "yelp"), "\n".join(f"r{n}" for n in range(10))
    beer = (text, ["food", "shops", "beer"])
    assert contents(corpus) == {"b0": beer, "b1": beer, "b2": (text, ["food"])}
    assert (len(corpus.test), corpus.taxonomy.is_tree) == (1, False)


def test_xnli_takes_english_pairs_on_its_scale(tmp_path):
    corpus = load(tmp_path, "xnli")
    assert corpus.taxonomy.labels == ["entailment", "neutral", "contradiction"]
    assert [[*contents(corpus, [name]).values()] for name in SPLITS] == [
        [('He said "yes\nNo', ["contradiction"])],
        [('"A\nB', ["entailment"])],
        [("C\nNo", ["contradiction"])],
    ]


@pytest.mark.parametrize(
    ("name", "source"), [("NYT", "ldc.upenn.edu"), ("Yelp", "yelp.com/dataset"), ("XNLI", "multinli")]
)
def test_missing_data_says_where_to_get_and_put_it(tmp_path, monkeypatch, name, source):
    monkeypatch.setenv("HTC_GYM_DATA", str(tmp_path))
    with pytest.raises(InputError, match=source) as raised:
        gym.make(f"HTC-{name}-v0")
    assert str(tmp_path / name.lower()) in str(raised.value)


def test_xml_entities_are_not_expanded(tmp_path):
    bomb = nitf("&e;", "Top/News").replace(b'SYSTEM "nitf-3-3.dtd"', b'[<!ENTITY e "expanded">]')
    with pytest.raises(InputError, match=r"2\.xml: it declares XML entities"):
        load(tmp_path, "nyt", {"2.xml": bomb})


@pytest.mark.parametrize("release", RELEASES)
@settings(max_examples=60)
@given(st.data())
def test_a_damaged_release_gives_a_corpus_or_an_input_error(tmp_path_factory, release, data):
    name, content = data.draw(st.sampled_from(list(RELEASES[release].items())))
    broken = damaged(data, content if isinstance(content, bytes) else content.encode())
    with contextlib.suppress(InputError):
        assert len(load(tmp_path_factory.mktemp("release"), release, {name: broken}).train)
