"""Targets as data. Start at `targets`: a row for each, which the other tables are looked up by.

| Module | Holds |
|---|---|
| `opcodes` | Every encoding, from LLVM's disassembler. The emulator decodes by it |
| `dialect`, `matrix`, `lds` | What the generator emits: spellings, matrix instructions, LDS banks |
| `traits`, `units` | What each mnemonic touches, and roughly how long it takes |
| `counters`, `hazards` | What waits and no-ops are derived from. The emulator has its own |
"""
