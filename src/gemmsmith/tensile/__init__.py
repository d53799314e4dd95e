"""Tensile's files, in and out. See docs/tensile.md. Start at `builder`, which runs a whole build.

A file's candidate goes through three forms. With `DepthU: 56` and `LdsPadA: 4`, it is

1. a `SolutionRequest` for a block K of 56. The padding is the planner's, so it is only counted;
2. a request for a block K of 64, the nearest that can be built, with a note that says so;
3. a kernel, which it shares with every candidate that came to the same request.

- Reading: `document` is YAML with lines. `config` and `logic` each make a `source` of it, from a
  `problem` type, `sizes` and `solutions`. `parameters`, `global_parameters`, `datatypes` and
  `architecture` know Tensile's names. `refusals` gathers what cannot be read.
- `planning`: `translation` turns a problem type into a request, and `fitting` adds a solution's.
  What they cannot keep goes in `notes`.
- Writing: workers are `making` the kernels, `ranking` picks one for each size, `logic_writer`
  lists those, and `result` is build.json.
- `hipblaslt` launches TensileLite's kernels, and exports ours.
"""
