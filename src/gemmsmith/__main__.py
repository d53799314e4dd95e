"""`python -m gemmsmith`."""

from gemmsmith.cli import main

main()
