from hypothesis import given
from hypothesis import strategies as st

from htc_gym.config.settings import TrainConfig
from htc_gym.taxonomy import indicator
from htc_gym.training.inferred_limits import infer_limits
from tests.helpers import label_sets, taxonomies, with_ancestors


@given(taxonomies(), st.sampled_from(["all", "any"]), st.data())
def test_one_path_is_inferred_where_each_documents_labels_lie_above_one_of_them(taxonomy, ancestors, data):
    gold = data.draw(label_sets(taxonomy, 2))
    named = [{taxonomy.labels[label] for label in labels} for labels in gold if labels]
    expected = all(any(labels <= with_ancestors(taxonomy, [last]) for last in labels) for labels in named)
    limits = infer_limits(TrainConfig(ancestors=ancestors), taxonomy, indicator(gold, len(taxonomy)))
    assert (limits.get("paths") == "one", "min_labels" in limits) == (expected, all(gold))
