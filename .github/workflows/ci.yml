name: CI
on: [push, pull_request]
permissions:
  contents: read
jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
      - run: .ci/run
  # What needs neither nsys nor a browser.
  portable:
    strategy:
      fail-fast: false
      matrix:
        os: [windows-latest, macos-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: python -m pip install . pytest pytest-xdist psutil distributed nbclient ipykernel
      - run: nsys-recipes demo
      - run: >-
          python -m pytest -n 2 tests/test_portability.py tests/test_one_gpu.py tests/test_frameworks.py
          tests/common tests/label tests/replay tests/trace/pytorch tests/trace/test_intervals.py
          tests/trace/test_cache.py tests/trace/test_scratch.py tests/trace/inputs/test_params.py
