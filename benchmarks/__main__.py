"""Runs the benchmarks on whatever device JAX finds: those named, or else all of them."""

import argparse
import subprocess
import sys

BENCHMARKS = (
    "likelihood_speed", "training_speed", "scaling", "size", "propagation_error", "cold_start",
    "fit_speed", "network_speed", "many_classes", "accelerator",
    "booster_speed", "table_reading", "defaults", "label_set_accuracy", "imperfect_labels",
    "context_families", "new_combinations",
    "false_alarms", "never_seen", "new_species", "answers",
    "bag_sizes", "long_recordings", "larger_than_memory",
    "sound_accuracy", "sound_speed", "new_sounds",
    "binary_accuracy", "discovery", "discovery_cost", "comparison", "proofs_speed",
)  # fmt: skip

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=", ".join(BENCHMARKS))
    failed = []
    for name in parser.parse_args().names or BENCHMARKS:
        print(f"\n## {name}\n", flush=True)
        if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=False).returncode:
            failed.append(name)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
