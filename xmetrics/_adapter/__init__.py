"""The implementation of the torchmetrics adapters. Only `xmetrics.torchmetrics` imports this."""
