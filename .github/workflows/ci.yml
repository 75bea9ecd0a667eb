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
  make:
    name: make ${{ matrix.target }}
    runs-on: ubuntu-24.04
    # A runner starts with nothing, so each suite first installs its programs and builds its images.
    timeout-minutes: ${{ matrix.minutes }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - {target: test, minutes: 60}
          - {target: test-install, minutes: 45}
          - {target: test-integrations, minutes: 60}
          - {target: lint, minutes: 20}
          - {target: test ARGS=--cold, minutes: 75}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      # tests/prepare.py gets SeaweedFS, actionlint and the like with it. In CI, a test that lacks its program fails.
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: ${{ runner.temp }}/bin/micromamba
          init-shell: none
      - name: Put micromamba on root's PATH
        run: sudo install "$RUNNER_TEMP/bin/micromamba" /usr/local/bin/
      - name: Let bubblewrap make user namespaces
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - name: Let a second user reach the checkout
        run: chmod o+x "$HOME"
      # As root, the tests install the programs that they use, PostgreSQL among them, and can run mur as a second user.
      - run: sudo CI=true make ${{ matrix.target }}

  images:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Build the sandbox's image
        run: docker build --tag mur-sandbox images/sandbox
      - name: Build the orchestrator's image
        run: docker build --tag mur --file images/orchestrator/Dockerfile .
      - name: Start each
        run: |
          docker run --rm --network none mur-sandbox python3 --version
          docker run --rm --network none mur --version

  chart:
    runs-on: ubuntu-24.04 # it comes with helm
    timeout-minutes: 5
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Package the chart
        run: helm package helm/murmur --destination "$RUNNER_TEMP"
      - name: Render the package, with the values that have no default
        run: >-
          helm template murmur "$RUNNER_TEMP"/murmur-*.tgz
          --set image.repository=mur,sandbox.image=mur-sandbox,tokensSecret=callers
          --set-file capsules.demo.manifest=cli/murmur_cli/demo/manifest.yaml
