"""Foreground ARI, mean best overlap and mean IoU for each image, straight from masks and slots."""

import torch

import xmetrics as xm

torch.manual_seed(0)
pixels = torch.cartesian_prod(torch.arange(128.0), torch.arange(128.0))
centres = 128 * torch.rand(16, 6, 2)

# A mask for each disc. Pixels in none are background, and those in several are left out.
masks = (torch.cdist(centres, pixels) < 20).reshape(16, 6, 128, 128)
masks[-1] = False  # an image without objects has no score
# The "model" finds the centres only roughly, and its slots swallow the background.
slots = -torch.cdist(centres + 6 * torch.randn_like(centres), pixels).reshape(16, 6, 128, 128)

scores = xm.evaluate(
    masks, slots, ["ari", "mbo", "miou"], class_axis=1, cluster_axis=1, axis=(-2, -1), on="iou"
)
for name, per_image in scores.items():
    print(f"{name}: mean {per_image.nanmean():.3f}, last images {per_image[-3:].numpy().round(3)}")
