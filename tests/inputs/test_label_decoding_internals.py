"""The numba kernels that decode logits and masks, against the portable kernels."""

import numpy as np
import pytest
from support.helpers import call_tuned
from support.label_encodings import make_encoded_labels

from xmetrics._backends import HOST
from xmetrics._kernels.labels import label_decoding


@pytest.mark.parametrize("dtype", ["f2", "f4", "i1"])
@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 1, 3, 2)])
@pytest.mark.parametrize(("encoding", "empty_id"), [("logits", 0), ("logits", -1), ("masks", 0)])
def test_numba_decoding_equals_the_portable_kernel(dtype, order, encoding, empty_id):
    masks, logits, *_ = make_encoded_labels((2, 3, 30_000))
    masks, logits = (
        x.astype(dtype).transpose(order).copy().transpose(order) for x in (masks, logits)
    )
    masks[0, 1, 5, 2] = 2
    if dtype != "i1":
        masks[1, 0, 7, 0] = logits[1, 1, 9, 3] = logits[0, 0, 0, 0] = np.nan
    kernel = label_decoding.decode_logits if encoding == "logits" else label_decoding.decode_one_hot
    arguments = logits if encoding == "logits" else masks, empty_id, HOST
    assert np.array_equal(call_tuned(kernel, *arguments), kernel.__wrapped__(*arguments))


@pytest.mark.parametrize("empty_id", [0, -1])
def test_numba_decodes_long_rows(empty_id):
    logits = np.random.default_rng(0).integers(0, 9, (1, 1, 50, 100)).astype("f")
    logits[0, 0, 3, 70], logits[0, 0, 4] = np.nan, 0
    expected = label_decoding.decode_logits.__wrapped__(logits, empty_id, HOST)
    assert np.array_equal(
        call_tuned(label_decoding.decode_logits, logits, empty_id, HOST), expected
    )
