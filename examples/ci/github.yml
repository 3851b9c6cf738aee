# For .github/workflows/ of your own project: checks your program on every change.
# Set the repository variable PUDICA_SOURCE to what pip should install, such as git+https://...@TAG.
name: pudica
on: [push, pull_request]
permissions:
  contents: read
  security-events: write
jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - name: Install Pudica
        env:
          PUDICA_SOURCE: ${{ vars.PUDICA_SOURCE }}
        run: |
          python3 -m venv "$RUNNER_TEMP/pudica"
          "$RUNNER_TEMP/pudica/bin/pip" install "$PUDICA_SOURCE"
          echo "$RUNNER_TEMP/pudica/bin" >>"$GITHUB_PATH"
      - name: Check
        run: pudica check --scenario pudica.toml --out pudica-report
      - name: Summary
        if: always() && hashFiles('pudica-report/summary.md') != ''
        run: cat pudica-report/summary.md >>"$GITHUB_STEP_SUMMARY"
      - uses: github/codeql-action/upload-sarif@v4
        if: always() && hashFiles('pudica-report/report.sarif') != ''
        with:
          sarif_file: pudica-report/report.sarif
          category: pudica
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: pudica-report
          path: pudica-report
