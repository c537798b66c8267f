"""Our half of `beside_torchmil`, which runs it in a fresh process so that compiling counts."""

import time

STARTED = time.perf_counter()

# ruff: noqa: E402 (the imports are timed)
import json

import jax
import numpy as np

from benchmarks.exchange import serve
from benchmarks.timing import machine
from mimljax import MIMLClassifier


def run(arguments, bags, labels, test_bags):
    """`arguments` are the constructor's, as JSON."""
    compiling = []

    def record(event, seconds, **_):
        # Tracing is left out: nested functions would be counted twice.
        if event.endswith(("jaxpr_to_mlir_module_duration", "backend_compile_duration")):
            compiling.append(seconds)

    jax.monitoring.register_event_duration_secs_listener(record)
    start = time.perf_counter()
    model = MIMLClassifier(**json.loads(arguments)).fit(bags, labels[:, None])
    seconds = time.perf_counter() - start
    jax.monitoring.unregister_event_duration_listener(record)
    return {
        "bag_scores": model.predict_proba(test_bags)[:, -1],
        "score_names": ["probability"],
        "instance_scores": [np.concatenate(model.predict_instance_proba(test_bags))[:, -1]],
        "seconds": seconds,
        "compile_seconds": sum(compiling),
        "settings": f"{model.settings_}, {len(model.trials_)} trials",
    }


if __name__ == "__main__":
    jax.config.update("jax_enable_compilation_cache", False)
    serve(run, time.perf_counter() - STARTED, machine())
