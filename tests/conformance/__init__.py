"""The parts of `tests/node_tests.py`."""
