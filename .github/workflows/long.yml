name: Long tests

on:
  schedule:
    - cron: "23 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  run:
    runs-on: ubuntu-24.04
    timeout-minutes: 150
    strategy:
      fail-fast: false
      matrix:
        profile: [quick, release]
    env:
      CARGO_PROFILE: ${{ matrix.profile }}
      LONG: "1"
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
      # It fetches every peer, and its `make test` takes LONG from the environment.
      - run: .ci/run
