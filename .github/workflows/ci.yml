name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    name: ${{ matrix.name }} JAX
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        include:
          - { name: Oldest, python: "3.11", jax: "jax==0.10.2" }
          - { name: Newest, python: "3.13", jax: "jax" }
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # pip cannot install from the URL of a shallow clone.
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: echo "${{ matrix.jax }}" > "$RUNNER_TEMP/constraints.txt"
      - run: PIP_CONSTRAINT="$RUNNER_TEMP/constraints.txt" .ci/run
