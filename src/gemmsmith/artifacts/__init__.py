"""What is kept on disk: kernel folders, libraries and the cache. Start at `folder`.

| Where | Job |
|---|---|
| `folder`, `record`, `host`, `signed`, `build` | A kernel folder and its `kernel.json` |
| `symbols`, `seal`, `edits` | A kernel's name, and which of its files were edited |
| `library`, `pick` | A folder of tuned kernels, and choosing one for a size |
| `load`, `documents` | Reading code and versioned JSON |
| `cache`, `kept` | Results and kernels that are kept between runs |
"""
