"""The hint for a code that a spreadsheet has read as a number."""

import pytest

from htc_gym.taxonomy import Taxonomy, UnknownLabel
from tests.helpers import refuse
from tests.io.reading import CASES


def test_a_code_without_its_leading_zero_is_an_error_that_names_the_code():
    refuse("Did you mean '0110'?", "inspect", CASES / "zero-docs.csv", "--taxonomy", CASES / "zero-tax.csv")


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("1.1", "'01.10'"), ("1,1", "'01.10'"), ("2", "'02.00' or '002'"), ("110.0", "'0110'"), ("1.13", "'1.11'")],
)
def test_the_hint_names_the_codes_of_the_same_value(typed, meant):
    taxonomy = Taxonomy(("", code) for code in ["1.11", "01.10", "02.00", "002", "0110", "1100"])
    with pytest.raises(UnknownLabel, match=rf"Did you mean {meant}\?"):
        taxonomy.find(typed)
