"""Looking at graphs. Start at `traced`, which is what `f.trace(...)` returns."""
