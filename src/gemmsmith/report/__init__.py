"""Estimates for people and programs: text, JSON and one HTML page. See docs/profile.md.

`summary` has the figures. `page` lays them out, with drawings from `charts` and `lds`, all built of
`markup`, which escapes what users wrote.
"""
