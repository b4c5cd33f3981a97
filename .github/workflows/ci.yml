name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  run:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    env:
      REFOLD_FOOTBALL: ${{ github.workspace }}/build/football
      REFOLD_DELTA: ${{ github.workspace }}/build/delta
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
      # Tests fill small disks, which they mount in user namespaces.
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/football "$REFOLD_FOOTBALL"
      - run: .ci/delta "$REFOLD_DELTA"
      - run: .ci/run
