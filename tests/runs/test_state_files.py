import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from htc_gym import InputError
from htc_gym.runs.store import load_state, save_state

KINDS = arrays.boolean_dtypes() | arrays.integer_dtypes() | arrays.unsigned_integer_dtypes() | arrays.floating_dtypes()
ARRAYS = arrays.arrays(KINDS, arrays.array_shapes(min_dims=0, min_side=0, max_side=3))


@settings(deadline=None, max_examples=60)
@given(st.lists(ARRAYS, max_size=5))
def test_the_safetensors_library_reads_back_any_arrays(tmp_path_factory, parts):
    save_state({"parts": [part.T for part in parts]}, folder := tmp_path_factory.mktemp("state"), "state")
    for read, part in zip(load_state(folder, "state")["parts"], parts, strict=True):
        np.testing.assert_array_equal(read, part.T.astype(part.dtype.newbyteorder("=")), strict=True)


def test_a_header_that_claims_a_huge_array_is_damage(tmp_path):
    save_state({"array": np.zeros(1)}, tmp_path, "state")
    header = b'{"0": {"dtype": "F64", "shape": [1000000000000], "data_offsets": [0, 8]}}'
    (tmp_path / "state.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + bytes(8))
    with pytest.raises(InputError, match="damaged"):
        load_state(tmp_path, "state")


def test_an_array_of_strings_is_refused_before_anything_is_written(tmp_path):
    with pytest.raises(TypeError, match="not of <U4"):
        save_state({"words": np.array(["word"])}, tmp_path, "state")
    assert not list(tmp_path.iterdir())
