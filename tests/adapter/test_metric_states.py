"""Registered metric states under torchmetrics' wrappers, compute groups and checkpoints."""

import copy
import io
import pickle
from functools import partial

import pytest
import torch
import torch.distributed.checkpoint as checkpoint
from support.helpers import DATA, make_labels
from torchmetrics import MetricCollection, wrappers
from torchmetrics.utilities.exceptions import TorchMetricsUserError

import xmetrics as xm
from xmetrics.torchmetrics import MeanScore, PooledScore

TARGET, PREDS = map(torch.tensor, make_labels((8, 50), 5, 7))
BATCHES = list(zip(PREDS.split(2), TARGET.split(2), strict=True))
SIZES = {"n_classes": 5, "n_clusters": 7}
METRIC_FACTORIES = {
    "declared": partial(PooledScore, **SIZES),
    "undeclared": PooledScore,
    "mean": MeanScore,
}


@pytest.fixture(params=METRIC_FACTORIES)
def make_metric(request):
    return METRIC_FACTORIES[request.param]


def compute_expected(make_metric, rows=slice(None), name="ari", **options):
    axis = 1 if make_metric is MeanScore else None
    value = xm.evaluate(TARGET[rows], PREDS[rows], name, axis=axis, **options)[name]
    return pytest.approx(value.mean().item())


def update_metric(metric, batches=BATCHES):
    for batch in batches:
        metric.update(*batch)
    return metric


@pytest.mark.parametrize("backend_name", ["torch", "torch-device"])
def test_running_scores_its_window(make_metric, select_backend, backend_name):
    select_backend(backend_name)
    metric = update_metric(
        wrappers.Running(make_metric("ari"), window=2).to(torch.float16), BATCHES[:1]
    )
    assert metric.compute().item() == compute_expected(make_metric, slice(2))
    for i, batch in enumerate(BATCHES[1:], 1):
        assert metric(*batch).item() == compute_expected(make_metric, slice(2 * i, 2 * i + 2))
        assert metric.compute().item() == compute_expected(make_metric, slice(2 * i - 2, 2 * i + 2))


def test_running_raises_for_states_that_do_not_add():
    metric = update_metric(wrappers.Running(PooledScore("ari", axis=1, **SIZES)), BATCHES[:1])
    metric.update(PREDS[:1], TARGET[:1])
    with pytest.raises(ValueError, match="differ in their number of items"):
        metric.compute()
    with pytest.raises(ValueError, match=r"cast this metric's state to torch\.float16"):
        update_metric(wrappers.Running(MeanScore("ari"), window=1)).to(torch.float16).compute()


def test_min_max_metric_reports_the_score(make_metric):
    scores = update_metric(wrappers.MinMaxMetric(make_metric("ari"))).compute()
    assert scores["max"].item() == compute_expected(make_metric)


def test_metric_tracker_keeps_the_score_of_each_step(make_metric):
    tracker = wrappers.MetricTracker(make_metric("ari"), maximize=True)
    for batches in (BATCHES[:1], BATCHES):
        tracker.increment()
        update_metric(tracker, batches)
    expected = [compute_expected(make_metric, slice(2)), compute_expected(make_metric)]
    assert tracker.compute_all().tolist() == expected


def test_multitask_wrapper_reports_the_score(make_metric):
    tasks = wrappers.MultitaskWrapper({"task": make_metric("ari")})
    assert tasks({"task": PREDS}, {"task": TARGET})["task"].item() == compute_expected(make_metric)


def test_multioutput_wrapper_scores_each_output(make_metric):
    outputs = wrappers.MultioutputWrapper(make_metric("ari"), 2)
    outputs.update(torch.stack([PREDS, TARGET], -1), torch.stack([TARGET, TARGET], -1))
    assert outputs.compute().tolist() == [compute_expected(make_metric), 1]


def test_bootstrapper_samples_around_the_score(make_metric):
    torch.manual_seed(0)
    bootstrapper = wrappers.BootStrapper(make_metric("ari"), 5, sampling_strategy="multinomial")
    summary = update_metric(bootstrapper).compute()
    assert 0 < summary["std"] < 0.1
    assert summary["mean"].item() == pytest.approx(compute_expected(make_metric).expected, abs=0.05)


@pytest.mark.parametrize("groups", [True, [["a", "b"]]], ids=["automatic", "explicit"])
def test_members_of_a_compute_group_give_their_own_scores(make_metric, groups):
    second_name = "ari" if groups is True or make_metric is MeanScore else "nmi"
    metrics = MetricCollection(
        {"a": make_metric("ari"), "b": make_metric(second_name)}, compute_groups=groups
    )
    for _ in range(2):
        update_metric(metrics, BATCHES[:2])
        assert metrics(*BATCHES[2])["b"].item() == compute_expected(
            make_metric, slice(4, 6), second_name
        )
        assert metrics["b"].compute().item() == compute_expected(make_metric, slice(6), second_name)
        scores = update_metric(metrics, BATCHES[3:]).compute()
        assert [x.item() for x in scores.values()] == [
            compute_expected(make_metric),
            compute_expected(make_metric, name=second_name),
        ]
        metrics.reset()
    assert list(metrics.compute_groups.values()) == [["a", "b"]]


def test_members_with_different_counting_options_never_share_state(make_metric):
    members = {"a": make_metric("ari"), "b": make_metric("ari", ignore_label=9)}
    assert len(update_metric(MetricCollection(members)).compute_groups) == 2
    with pytest.raises(ValueError, match="separate compute_groups"):
        update_metric(MetricCollection(members, compute_groups=[["a", "b"]])).compute()


def save_and_load(state):
    file = io.BytesIO()
    torch.save(state, file)
    assert b"xmetrics" not in file.getvalue()
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def make_persistent_module(metric):
    model = torch.nn.ModuleDict({"metric": metric})
    metric.persistent(True)
    return model


def round_trip_distributed_checkpoint(state, make_metric, directory):
    checkpoint.save(state, checkpoint_id=directory)
    loaded_state = make_persistent_module(make_metric("ari")).state_dict()
    checkpoint.load(loaded_state, checkpoint_id=directory)
    return loaded_state


@pytest.mark.filterwarnings("ignore:torch.distributed is .*single process")
@pytest.mark.parametrize(
    "transform",
    [
        lambda state, *_: state,
        round_trip_distributed_checkpoint,
        lambda state, *_: {key: value.detach().clone() for key, value in state.items()},
        lambda state, *_: copy.deepcopy(state),
        lambda state, *_: save_and_load(state),
    ],
    ids=["itself", "distributed checkpoint", "clone", "deepcopy", "file"],
)
def test_a_checkpoint_is_a_snapshot_that_resumes(make_metric, tmp_path, transform):
    model = make_persistent_module(update_metric(make_metric("ari"), BATCHES[:2]))
    saved = model.state_dict()
    update_metric(model["metric"])
    state = transform(saved, make_metric, tmp_path)
    for _ in range(2):  # updates after the first load must not change `state`
        loaded = make_persistent_module(make_metric("ari"))
        loaded.load_state_dict(state)
        assert loaded["metric"].compute().item() == compute_expected(make_metric, slice(4))
        update_metric(loaded["metric"], BATCHES[2:])
        assert loaded["metric"].compute().item() == compute_expected(make_metric)


def test_a_checkpoint_with_other_options_raises(make_metric):
    saved = make_persistent_module(update_metric(make_metric("ari"), BATCHES[:2])).state_dict()
    with pytest.raises(ValueError, match="was given the state of one with"):
        make_persistent_module(make_metric("ari", ignore_label=0)).load_state_dict(saved)


def test_a_checkpoint_of_a_newer_format_raises(make_metric):
    model = make_persistent_module(update_metric(make_metric("ari"), BATCHES[:2]))
    saved = model.state_dict()
    header = saved["metric.header"].numpy().tobytes().replace(b'version": 2', b'version": 3')
    with pytest.raises(ValueError, match="Upgrade xmetrics"):
        model.load_state_dict(saved | {"metric.header": torch.tensor(list(header))})


STRING_TARGET, WEIGHTS = [f"c{i}" for i in TARGET[0].tolist()], torch.arange(50) / 7


@pytest.mark.parametrize(
    ("target", "options", "arrays"),
    [
        (STRING_TARGET, {"ignore_label": "c0"}, {"sample_weight": WEIGHTS}),
        (STRING_TARGET, {}, {"groups": list("xy" * 25)}),
        (torch.eye(5)[TARGET[0]], {"class_axis": 1}, {"sample_weight": WEIGHTS}),
        (TARGET[0], {"n_classes": 5, "n_groups": 2}, {"groups": TARGET[1] % 2}),
        (None, {"noise_label": 0}, {}),
    ],
    ids=["string labels", "string groups", "masks", "declared groups", "no target"],
)
def test_states_keep_labels_weights_groups_and_implied_sizes(target, options, arrays):
    logits = torch.eye(7)[PREDS[0]]
    name, options = "perplexity" if target is None else "mbo", options | {"cluster_axis": 1}
    original, restored = PooledScore(name, **options), PooledScore(name, **options)
    original.update(logits, target, **arrays)
    state = save_and_load(make_persistent_module(original).state_dict())
    make_persistent_module(restored).load_state_dict(state)
    restored.merge_state(original.metric_state)
    expected = xm.evaluate(target, logits, name, **options, **arrays)[name].tolist()
    assert restored(logits, target, **arrays).tolist() == pytest.approx(expected)
    assert restored.compute().tolist() == pytest.approx(expected)
    assert restored.running.counts.sum() == pytest.approx(3 * original.running.counts.sum())


@pytest.mark.parametrize("method", ["clone", "pickle", "merge_state"])
def test_copies_and_casts_preserve_the_counts(make_metric, method):
    metric = update_metric(make_metric("ari"), BATCHES[:2])
    if method == "merge_state":
        copied = make_metric("ari")
        copied.merge_state(metric)
    else:
        copied = metric.clone() if method == "clone" else pickle.loads(pickle.dumps(metric))
    cast = metric.half().to(torch.bfloat16).set_dtype(torch.float16)
    assert update_metric(copied, BATCHES[2:]).compute().item() == compute_expected(make_metric)
    assert update_metric(cast, BATCHES[2:]).compute().item() == compute_expected(make_metric)


def test_to_moves_every_state(make_metric):
    states = make_metric("ari").to("meta").metric_state
    assert {state.device.type for state in states.values()} == {"meta"}


def test_states_do_not_grow_with_the_samples(make_metric):
    sizes = [
        [
            state.numel()
            for state in update_metric(make_metric("ari"), BATCHES * n).metric_state.values()
        ]
        for n in (1, 5)
    ]
    assert sizes[0] == sizes[1]


def test_a_custom_gather_function_is_used(make_metric):
    def gather_twice(tensor, group=None):
        calls.append(group)
        return [tensor, tensor]

    calls, options = [], {"dist_sync_fn": gather_twice, "distributed_available_fn": lambda: True}
    metric = make_metric("ari", dist_sync_on_step=True, compute_on_cpu=True, **options)
    doubled = {} if make_metric is MeanScore else {"sample_weight": torch.tensor(2)}
    assert metric(*BATCHES[0]).item() == compute_expected(make_metric, slice(2), **doubled)
    assert metric.compute().item() == compute_expected(make_metric, slice(2), **doubled)
    assert update_metric(metric, BATCHES[1:]).compute().item() == compute_expected(
        make_metric, **doubled
    )
    assert calls
    metric.sync()
    with pytest.raises(TorchMetricsUserError, match="unsync"):
        metric(*BATCHES[0])


@pytest.mark.parametrize("source", ["state_dict", "pickle", "pickle, then state_dict"])
def test_files_of_format_1_resume(source):
    target, preds = torch.arange(96).reshape(4, 24) % 5, torch.arange(96).reshape(4, 24) // 3 % 4

    def make_collection():
        members = {
            "declared": PooledScore("nmi", n_classes=5, n_clusters=4),
            "growing": PooledScore("ari", ignore_label=0),
            "batched": PooledScore("acc", axis=-1),
            "mean": MeanScore("ari"),
        }
        return MetricCollection(members)

    saved, metrics = torch.load(DATA / "adapters_format_1.pt", weights_only=True), make_collection()
    unpickled = MetricCollection(pickle.loads((DATA / "adapters_format_1.pkl").read_bytes()))
    if source == "pickle":
        metrics = unpickled
    else:
        metrics.load_state_dict(
            saved["collection"] if source == "state_dict" else unpickled.state_dict()
        )
    later_batches = [(preds[2:] // 2, target[2:])]
    reference = update_metric(make_collection(), [(preds[:2], target[:2])])
    expected_before, expected_after = (
        reference.compute(),
        update_metric(reference, later_batches).compute(),
    )
    torch.testing.assert_close(metrics.compute(), expected_before)
    torch.testing.assert_close(update_metric(metrics, later_batches).compute(), expected_after)


def test_an_empty_state_of_format_1_clears_the_metric():
    saved = torch.load(DATA / "adapters_format_1.pt", weights_only=True)
    metric = update_metric(PooledScore("ari"))
    metric.load_state_dict(saved["unused"])
    assert metric.compute().isnan()


def test_forward_calls_the_methods_of_a_subclass():
    class Percent(PooledScore):
        def update(self, batch):
            super().update(*batch)

        def compute(self):
            return 100 * super().compute()

    metric = Percent("ari")
    for i, batch in enumerate(BATCHES):
        assert metric(batch).item() / 100 == compute_expected(PooledScore, slice(2 * i, 2 * i + 2))
    assert len(metric.header) == len(Percent("ari").header)
    assert metric.compute().item() / 100 == compute_expected(PooledScore)


def test_plot_shows_the_score():
    from matplotlib.figure import Figure

    _, axes = update_metric(PooledScore("ari")).plot(ax=Figure().subplots())
    assert axes.lines[0].get_ydata()[0] == compute_expected(PooledScore)
