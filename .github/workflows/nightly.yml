# Fuzzes the newest ONNX Runtime every night, under dry CUDA. It fails only when something is new or regressed.
# To use it in another repository, change the install step: see docs/nightly.md.
name: Nightly fuzzing

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency: nightly-fuzzing

jobs:
  fuzz:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Install
        run: python -m pip install .

      - name: Restore the store
        uses: actions/cache/restore@v5
        with:
          path: store
          key: ortfuzz-store-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: ortfuzz-store-
      - name: Start from the committed crashers on the first night
        run: if [ ! -d store ] && [ -d crashers ]; then cp -r crashers store; fi

      - name: Fuzz
        id: fuzz
        run: |
          status=0
          ortfuzz run --ort gpu --cuda dry --time 3000 --resume --out store --json > run.json || status=$?
          echo "status=$status" >> "$GITHUB_OUTPUT"

      - name: Bisect what is new
        if: steps.fuzz.outputs.status == '1'
        timeout-minutes: 45
        run: |
          jq -r '.findings[] | select(.state != "known" and .muted == null) | .path' run.json |
            while read -r crasher; do
              ortfuzz bisect "$crasher" --cuda dry || [ $? -eq 1 ] || echo "::warning::could not bisect $crasher"
            done

      - name: Report
        if: always()
        run: |
          mkdir -p report
          ortfuzz report store --html report/index.html --markdown report/summary.md --junit report/junit.xml ||
            [ -s report/summary.md ]  # A damaged crasher gives status 2, and is in the report.
          cat report/summary.md >> "$GITHUB_STEP_SUMMARY"
      - name: Save the store
        if: always()
        uses: actions/cache/save@v5
        with:
          path: store
          key: ortfuzz-store-${{ github.run_id }}-${{ github.run_attempt }}
      - name: Upload the report and the crashers
        if: always()
        uses: actions/upload-artifact@v6
        with:
          name: ortfuzz-report
          include-hidden-files: true
          path: |
            report
            store

      - name: Fail if something is new, or if nothing was tested
        env:
          STATUS: ${{ steps.fuzz.outputs.status }}
        run: exit "$STATUS"
