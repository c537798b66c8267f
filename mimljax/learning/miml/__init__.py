"""How `MIMLClassifier` chooses its settings and trains its scorer. Start at `fitting`."""
