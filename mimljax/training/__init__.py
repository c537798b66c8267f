"""Pure training steps, and the driver that runs them."""
