"""Runs the core: carries out its commands, and feeds it what comes of them."""
