"""Stored kernels, and running them. Start at `folder`, then `calls.call`.

| Where | Job |
|---|---|
| `folder`, `record`, `host`, `build` | A kernel folder and its `kernel.json`, from a plan |
| `library`, `pick` | A folder of tuned kernels, and choosing one for a size |
| `load`, `documents`, `cache` | Reading code and versioned JSON; where results are kept |
| `calls` | A GEMM call: from logical arrays to buffers and arguments, and back |
| `checking` | NumPy's answer to a call, and sweeps over sizes |
| `launches` | Any kernel's launch, from a launch file or from NumPy arrays |
| `optimising` | What `opt` needs of the emulator and the timing model |
"""
