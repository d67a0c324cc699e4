"""The command line."""

from popinfer.cli.app import main

__all__ = ["main"]
