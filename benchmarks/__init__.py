"""Speed and memory against JAX and PyTorch. Run `python -m benchmarks --help`."""
