"""Whole training steps, as users run them: `PYTHONPATH=benches python -m jobs --help`."""
