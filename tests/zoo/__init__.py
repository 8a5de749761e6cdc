"""Real models on real input. `scripts/zoo` runs them all, and test_zoo.py the quick ones."""
