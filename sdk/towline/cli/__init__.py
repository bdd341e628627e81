"""The command line. `app` declares it; what a command needs is imported only when it runs."""

from towline.cli.app import main

__all__ = ["main"]
