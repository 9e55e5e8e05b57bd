"""`evidence`, the default encoder: for each label, the calibrated probability that it is gold.

docs/evidence.md has the method. The rest of the package uses only the names below:

- `EvidenceEncoder` is the encoder itself.
- `TermSpace` compares new documents with the training documents by their terms.
- `training_gold` returns the labels of the training documents that an encoder keeps.
- `label_facts` describes each label by its place in the taxonomy and its use in the training documents.
- `distinct` and `copy_keys` find the documents that are copies of each other.
"""

from htc_gym.evidence.copies import copy_keys, distinct
from htc_gym.evidence.encoder import EvidenceEncoder
from htc_gym.evidence.shortlist import label_facts
from htc_gym.evidence.term_space import TermSpace, training_gold

__all__ = ["EvidenceEncoder", "TermSpace", "copy_keys", "distinct", "label_facts", "training_gold"]
