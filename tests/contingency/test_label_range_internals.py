"""What a device copies to the host when the label ranges are not declared."""

from unittest import mock

from support.helpers import TRACEABLE_SCORES, make_labels

import xmetrics as xm
from xmetrics._backends import TorchBackend


def test_each_call_copies_only_the_two_label_ranges(select_backend):
    true, pred = map(select_backend("torch-device"), make_labels(5000, 1000))
    with mock.patch.object(
        TorchBackend, "to_numpy", autospec=True, side_effect=TorchBackend.to_numpy
    ) as to_numpy:
        xm.evaluate(true - 7, pred, [*TRACEABLE_SCORES, "pair_confusion_matrix"], ignore_label=3)
        xm.Contingency().update(true, pred).scores(TRACEABLE_SCORES)
    assert [call.args[1].numel() for call in to_numpy.call_args_list] == [4, 4]
