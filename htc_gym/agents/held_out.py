"""The documents to score a trained model on."""

from htc_gym.corpus import Split
from htc_gym.datasets.loading import CorpusConfig, load_corpus
from htc_gym.envs.definitions import settings_for
from htc_gym.errors import InputError
from htc_gym.formats.corpus_files import read_rows
from htc_gym.runs.config import TrainConfig
from htc_gym.settings import validate
from htc_gym.taxonomy import Taxonomy, indicator


def held_out(config: TrainConfig, taxonomy: Taxonomy, data: str | None, split: str | None) -> tuple[str, Split]:
    """The name and the documents of a split of `data`, or of the run's own data, labelled in the run's taxonomy.

    The split is test by default. A single file that the run was not trained on is taken whole.
    """
    source = config
    if data is not None:
        settings = {"split_seed": config.split_seed} | settings_for(data)
        source = validate(TrainConfig, settings)
        if (source.dataset, source.data) == (config.dataset, config.data):
            source = validate(TrainConfig, config.model_dump(include=set(CorpusConfig.model_fields)) | settings)
        elif split is None and source.data is not None and source.data.is_file():
            return "all", read_rows(source.data).to_split(taxonomy)
    elif config.dataset is None and not (config.data and config.data.exists()):
        where = f"is no longer at {config.data}" if config.data else "came from Python"
        raise InputError(f"the data of this run {where}: give DATA to score it on")

    corpus, name = load_corpus(source), split or "test"
    found = corpus.require(name)
    used = set(found.gold.indices.tolist())
    columns = [[taxonomy.find(label)] if i in used else [] for i, label in enumerate(corpus.taxonomy.labels)]
    return name, Split(found.documents, found.gold @ indicator(columns, len(taxonomy)))
