"""A metric collection, its expected scores, and a Lightning run that logs it."""

import lightning
import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics import MetricCollection

import xmetrics as xm
from support.helpers import make_labels
from xmetrics.torchmetrics import InternalScore, MeanScore, PooledScore

TARGET, PREDS = map(torch.tensor, make_labels((8, 50), 5, 7))
TARGET[:2] = TARGET[:2].clamp(min=1)  # so that ignore_label=0 does not affect the first batch
TARGET[5] = 0


def make_collection():
    return MetricCollection(
        {
            "pooled": PooledScore("homogeneity", n_classes=5, n_clusters=7),
            "foreground": PooledScore("homogeneity", n_classes=5, n_clusters=7, ignore_label=0),
            "max": PooledScore("nmi", average_method="max"),
            "mean": MeanScore("ari"),
            "mean_foreground": MeanScore("ari", ignore_label=0),
        }
    )


EXPECTED = {
    "pooled": xm.homogeneity_score(TARGET, PREDS),
    "foreground": xm.homogeneity_score(TARGET, PREDS, ignore_label=0),
    "max": xm.normalized_mutual_info_score(TARGET, PREDS, average_method="max"),
    "mean": xm.adjusted_rand_score(TARGET, PREDS, axis=1).mean(),
    "mean_foreground": xm.adjusted_rand_score(TARGET, PREDS, axis=1, ignore_label=0).nanmean(),
}


def assert_collection_scores(actual):
    for name, value in EXPECTED.items():
        assert float(actual[name]) == pytest.approx(float(value)), name


class LoggingModel(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.accuracy, self.metrics = PooledScore("acc"), make_collection()
        self.several = PooledScore(["ari", "nmi"])
        self.features, self.per_image = InternalScore(["CH", "SSEI"]), MeanScore(["vi", "purity"])
        self.nested = MetricCollection([MeanScore(["ari", "nmi"])], prefix="image_")

    def training_step(self, batch, _):
        self.accuracy(*batch)
        self.log("acc", self.accuracy, on_step=True, on_epoch=True)
        self.per_image(*batch)
        self.log_dict(self.per_image, on_step=True, on_epoch=True)
        return self.weight**2

    def validation_step(self, batch, _):
        self.metrics.update(*batch)
        self.features.update(batch[0].reshape(-1, 1).double(), batch[1].ravel())
        self.log_dict(self.metrics)
        self.several.update(*batch)
        self.log_dict(self.several)
        self.log_dict({f"features_{name}": x for name, x in self.features.items()})
        self.nested.update(*batch)

    def on_validation_epoch_end(self):
        self.log_dict(self.nested.compute())
        self.nested.reset()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def check_metrics_in_trainer(**options):
    """Fit `LoggingModel` in a `Trainer` with `options`, and check every score that it logged."""
    disabled_features = dict.fromkeys(
        ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
    )
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=2, **disabled_features, **options)
    loader = DataLoader(TensorDataset(PREDS, TARGET), batch_size=2)
    trainer.fit(LoggingModel(), loader, loader)
    assert_collection_scores(trainer.callback_metrics)
    expected = {
        "ari": xm.adjusted_rand_score(TARGET, PREDS),
        "nmi": xm.normalized_mutual_info_score(TARGET, PREDS),
        "image_ari": EXPECTED["mean"],
        "vi_epoch": xm.variation_of_information(TARGET, PREDS, axis=1).mean(),
        "features_SSEI": xm.sum_squared_error_index(PREDS.reshape(-1, 1).double(), TARGET.ravel()),
    }
    if trainer.world_size == 1:  # otherwise each rank has another last batch
        expected["vi_step"] = xm.variation_of_information(TARGET[6:], PREDS[6:], axis=1).mean()
    for name, value in expected.items():
        assert trainer.callback_metrics[name].item() == pytest.approx(value.item())
    accuracy = xm.clustering_accuracy(TARGET, PREDS).item()
    assert trainer.callback_metrics["acc_epoch"].item() == pytest.approx(accuracy)
