"""The data sets that download themselves, from a server on loopback, and their publishers' real files."""

import hashlib
import json
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import gymnasium as gym
import pytest

from htc_gym import InputError
from htc_gym.datasets import clinc150, eisen_go, goemotions, naics, reuters
from htc_gym.datasets.downloads import RemoteFile
from htc_gym.datasets.loading import CorpusConfig, load_corpus
from tests.datasets.pinning import PINNED_IDS, RELEASES
from tests.datasets.test_publishers import contents
from tests.helpers import SHOP, shop_rows, write_corpus

MODULES = {"CLINC150": clinc150, "GoEmotions": goemotions, "Reuters": reuters, "NAICS": naics, "EisenGO": eisen_go}
MADE_UP = {
    "data_full.json": {
        "train": [["wake me", "alarm"], ["pay rent", "transfer"]],
        "val": [["ring at six", "alarm"]],
        "test": [["send money", "transfer"]],
        "oos_test": [["who won", "oos"]],
    },
    "domains.json": {"utility": ["alarm"], "banking": ["transfer"]},
}


class Publisher:
    """Serves a folder in place of a data set's own addresses."""

    def __init__(self, folder, monkeypatch):
        self.folder = folder
        self.requests = requests = []
        self._monkeypatch = monkeypatch

        class Handler(SimpleHTTPRequestHandler):
            def log_request(self, *arguments):
                requests.append(self.path)

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder))
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def stand_in_for(self, module):
        """Serve the folder's files, whatever their checksums."""
        downloads = []
        for file in module.DOWNLOADS:
            checksum = hashlib.sha256((self.folder / file.name).read_bytes()).hexdigest()
            downloads.append(RemoteFile(f"http://127.0.0.1:{self._server.server_port}/{file.name}", checksum))
        self._monkeypatch.setattr(module, "DOWNLOADS", downloads)

    def stop(self):
        self._server.shutdown()
        self._server.server_close()


@pytest.fixture
def publisher(tmp_path, monkeypatch):
    """It serves a made-up CLINC150, and the data home is empty."""
    monkeypatch.setenv("HTC_GYM_DATA", str(tmp_path / "home"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    folder = tmp_path / "served"
    folder.mkdir()
    for name, content in MADE_UP.items():
        (folder / name).write_text(json.dumps(content))
    publisher = Publisher(folder, monkeypatch)
    publisher.stand_in_for(clinc150)
    yield publisher
    publisher.stop()


def clinc(**settings):
    return contents(load_corpus(CorpusConfig(dataset="clinc150", **settings)))


def test_it_downloads_once_with_its_credit_and_then_needs_no_network(publisher, caplog):
    expected = {
        "train0": ("wake me", ["alarm"]),
        "train1": ("pay rent", ["transfer"]),
        "val0": ("ring at six", ["alarm"]),
        "test0": ("send money", ["transfer"]),
    }
    assert clinc() == expected
    assert publisher.requests == ["/data_full.json", "/domains.json"]
    publisher.stop()
    assert clinc() == expected
    assert caplog.text.count("CC BY 3.0") == 1


def test_a_file_that_was_damaged_on_disk_is_fetched_again(publisher, tmp_path):
    expected = clinc()
    (tmp_path / "home" / "downloads" / "clinc150" / "domains.json").write_text("{}")
    assert clinc() == expected
    assert publisher.requests[2:] == ["/domains.json"]


def test_a_file_with_another_checksum_is_not_kept(publisher, tmp_path):
    (publisher.folder / "domains.json").write_text("<html>Log in to this network</html>")
    with pytest.raises(InputError, match=r"domains\.json does not have the SHA-256 checksum"):
        clinc()
    assert [file.name for file in (tmp_path / "home" / "downloads" / "clinc150").iterdir()] == ["data_full.json"]


def test_offline_it_says_what_to_fetch_and_where_to_put_it_and_that_works(publisher, tmp_path):
    publisher.stop()
    with pytest.raises(InputError, match=r"download failed \(ConnectionError\).*/domains\.json yourself") as raised:
        gym.make("HTC-CLINC150-Ask-v0")
    assert f" in {tmp_path / 'home' / 'clinc150'}," in str(raised.value)
    shutil.copytree(publisher.folder, tmp_path / "home" / "clinc150")
    assert len(clinc()) == 4


def test_a_download_that_broke_off_goes_on(publisher):
    (publisher.folder / "domains.json").rename(publisher.folder / "away")
    with pytest.raises(InputError, match="HTTP 404"):
        clinc()
    (publisher.folder / "away").rename(publisher.folder / "domains.json")
    assert len(clinc()) == 4
    assert publisher.requests.count("/data_full.json") == 1


def test_data_replaces_the_download_and_nothing_is_substituted_for_it(publisher, tmp_path):
    assert len(clinc(data=publisher.folder)) == 4
    assert len(clinc(data=write_corpus(tmp_path / "own", SHOP, train=shop_rows(7)))) == 7
    with pytest.raises(InputError, match="no such folder"):
        clinc(data=tmp_path / "typo")
    (publisher.folder / "data_full.json").write_text('{"train": 3}')
    with pytest.raises(InputError, match="not a file of CLINC150"):
        clinc(data=publisher.folder)
    (publisher.folder / "data_full.json").write_text("")
    with pytest.raises(InputError, match=r"data_full\.json is empty"):
        clinc(data=publisher.folder)
    (publisher.folder / "domains.json").unlink()
    with pytest.raises(InputError, match=r"has no domains\.json"):
        clinc(data=publisher.folder)
    assert publisher.requests == []


@pytest.mark.parametrize("name", ["CLINC150", "GoEmotions", "EisenGO"])
def test_the_checksums_are_those_of_the_real_files(real_data, name):
    """Our copies of the other two were packed or saved again."""
    for file in MODULES[name].DOWNLOADS:
        content = (real_data / RELEASES[f"HTC-{name}-v0"] / file.name).read_bytes()
        assert hashlib.sha256(content).hexdigest() == file.sha256


@pytest.mark.slow
@pytest.mark.parametrize("name", MODULES)
def test_a_real_release_downloads_into_its_pinned_splits(real_data, publisher, name):
    env_id = f"HTC-{name}-v0"
    source = real_data / RELEASES[env_id]
    for file in MODULES[name].DOWNLOADS:
        original = next(source.glob("*.tar.gz")) if name == "Reuters" else source / file.name
        shutil.copyfile(original, publisher.folder / file.name)
    publisher.stand_in_for(MODULES[name])
    pinned = json.loads(PINNED_IDS.read_text())[env_id]
    for split in ("train", "dev", "test"):
        env = gym.make(f"HTC-{name}-Ask-v0", split=split, encoder="index")
        assert len(env.unwrapped.documents) == pinned[split][0]
    assert env.action_space.n == 2 * pinned["actions"][0] + 1


@pytest.mark.slow
def test_the_real_releases_have_their_published_sizes_and_naics_leaks_no_document(real_data):
    def load(name):
        return load_corpus(CorpusConfig(dataset=name.lower(), data=real_data / RELEASES[f"HTC-{name}-v0"]))

    published = {"CLINC150": [15_000, 3000, 4500], "GoEmotions": [43_410, 5426, 5427], "EisenGO": [1055, 528, 835]}
    for name, sizes in published.items():
        corpus = load(name)
        assert [len(corpus.train), len(corpus.dev), len(corpus.test)] == sizes
    modapte = load("Reuters")
    assert (len(modapte.train) + len(modapte.dev), len(modapte.test), len(modapte.taxonomy)) == (7770, 3019, 90 + 5)
    assert not any("Illustrative Examples" in description for description in load("NAICS").taxonomy.descriptions)
