# It calls the scripts that run on any machine: see CONTRIBUTING.md.
name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 300
    env:
      CCACHE_DIR: ${{ github.workspace }}/build/ccache
      CCACHE_MAXSIZE: 2G
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      # The scripts install these only as root.
      - run: sudo apt-get update && sudo apt-get install -y ccache graphviz libgtest-dev
      - uses: actions/cache@v4
        with:
          path: build/ccache
          key: ccache-${{ github.sha }}
          restore-keys: ccache-
      - name: Tests and linters
        if: github.event_name == 'push' || github.event_name == 'pull_request'
        run: bash .ci/run
      - name: The slow checks too
        if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
        run: |
          sudo apt-get install -y cmake dataset-fashion-mnist libopenblas-dev ninja-build nlohmann-json3-dev
          scripts/check-all
