name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    container:
      image: python:3.14-bookworm
      # Ray keeps its objects in shared memory.
      options: --shm-size=2g
    steps:
      - uses: actions/checkout@v4
      - run: apt-get update && apt-get install -y chromium strace
      - run: make test
      # pip clones the checkout, which another user owns.
      - run: git config --global --add safe.directory '*'
      - run: make test-package
