"""Estimates for people and programs: text, JSON and one HTML page. See docs/profile.md."""
