"""Layers, activations and losses, as in `torch.nn.functional`, with `axis` for `dim`."""

from defgrad.ops.nn import *
