"""The checks. Each finds a fault whether or not it changed this run's result. See docs/checker.md.

Start at `checker`, which puts them around each instruction. They keep
their state in a `checked` batch.

- `waits`, by `queues`, `halves` and the table in `counters`: a register used before its load is
  complete.
- `lds_races` (with `polls`) and `global_races` (with `ordering` and `stale`): `shadow` and
  `history` remember who touched a byte, and `clocks` who knows of that.
- `undefined`: bits that nothing wrote.
"""
