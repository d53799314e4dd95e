"""The checks. Each finds a fault whether or not it changed this run's result. See docs/checker.md.

Start at `checker`, which puts them around each instruction. `report` keeps the findings.

- `waits`, by the table in `counters`: a register used before its load is complete.
- `lds_races` (with `polls`) and `global_races` (with `ordering`): `shadow` remembers who touched a
  byte, and `clocks` who knows of that.
- `undefined`: bits that nothing wrote.
- `reach`: what a launch left unchecked.
"""
