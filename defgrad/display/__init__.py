"""Looking at graphs. Start at `traced`, which is what `f.trace(...)` returns.

A graph becomes a `diagram`, `folding` shrinks a large one, `graphviz` draws it, and `notebook` puts
the picture in a page. `profiles` shows what `f.profile(...)` has measured.
"""
