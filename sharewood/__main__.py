"""The entry point for `python -m sharewood`."""

from sharewood.cli import main

main(prog_name="sharewood")
