"""Eisen-GO (Vens et al. 2008): yeast genes' expression levels, under the Gene Ontology's terms."""

from pathlib import Path

from htc_gym.corpus import SPLITS, Corpus
from htc_gym.datasets.downloads import RemoteFile
from htc_gym.io.documents.corpus_files import read_split_files

CREDIT = (
    "Eisen-GO is by Vens et al. (2008), from the measurements of Eisen et al. (1998) and the Gene Ontology's "
    "annotations. It comes from the repository of C-HMCNN, which is under GPL-3.0."
)
_REPOSITORY = "https://raw.githubusercontent.com/EGiunchiglia/C-HMCNN"
_FOLDER = f"{_REPOSITORY}/e887855ab4b3b8f22e4fafc80a0a33c1d1ac0041/HMC_data/datasets_GO/eisen_GO"
FILES = ["eisen_GO.train.arff", "eisen_GO.valid.arff", "eisen_GO.test.arff"]
DOWNLOADS = [
    RemoteFile(f"{_FOLDER}/{FILES[0]}", "f676731f646932e80675136a63c54fb3a65ccdf73dd5c6e4e5e8e6e37c4ccb38"),
    RemoteFile(f"{_FOLDER}/{FILES[1]}", "2f86e74250a146c731cffbd7e1bccf4bae909cb7901d054641910bc935a50da9"),
    RemoteFile(f"{_FOLDER}/{FILES[2]}", "7553824793bf0cef4e220e26784e29b617bbd5c8346657a451384a3d61feffb2"),
]


def read(files: list[Path], split_seed: int) -> Corpus:
    """Read the published splits. The files' header declares the taxonomy."""
    return read_split_files(dict(zip(SPLITS, files, strict=True)))
