"""Photos to bags of windows, and classes back to boxes. Needs `pip install "mimljax[vision]"`."""
