name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # The package is also installed from this clone's git URL.
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          # The first is for the oldest libraries. The last becomes python3, which rknn-toolkit2 has a wheel for.
          python-version: |
            3.10
            3.11
      - run: .ci/run
        env:
          PIP_NO_CACHE_DIR: "1" # torch's wheels would take gigabytes of the runner's disk a second time.
