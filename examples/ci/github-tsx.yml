# For .github/workflows/ of a copy of Pudica, with a self-hosted runner that is labelled `tsx`.
# The runner needs RTM, /dev/kvm, and sudo for missing packages.
name: pudica on TSX
# Never on pull requests: they would run strangers' code on your machine.
on:
  workflow_dispatch:
  push:
    tags: ["v*"]
permissions:
  contents: read
concurrency: tsx # the run measures time
jobs:
  native:
    runs-on: [self-hosted, linux, tsx]
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      - name: Every case that hardware can run
        run: scripts/run --all --require native --out build/native
      - name: The cases that only the model can run
        if: ${{ !cancelled() }}
        run: scripts/run --attack sweep --out build/sweep
      - name: Summary
        if: always()
        run: cat build/*/summary.md >>"$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: pudica-reports
          path: build
