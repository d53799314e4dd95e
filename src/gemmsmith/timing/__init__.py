"""The timing model: what a launch would take on a device, and where. See docs/profile.md.

`sample` runs a few workgroups on the emulator (`walk`, `leap`) and keeps a `Workload`. `core`
simulates a compute unit on that, `chip` the device around it, and `estimate` explains the result.
`loop` times one loop with no launch, and `fit` calibrates a device.

Import the module you need: `core` brings Numba, which is slow to load.
"""
