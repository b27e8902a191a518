# Gates a pull request of ONNX Runtime. Call it from ORT's own workflow, after the jobs that build the two wheels:
# see docs/gate.md.
name: Gate

on:
  workflow_call:
    inputs:
      ortfuzz:
        description: What pip is to install, such as git+URL.
        type: string
        required: true
      new:
        description: The artifact that holds the wheel of the pull request.
        type: string
        required: true
      old:
        description: The artifact that holds the wheel of its base.
        type: string
        required: true

permissions:
  contents: read
  pull-requests: write

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 2
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Install
        env:
          SOURCE: ${{ inputs.ortfuzz }}
        run: python -m pip install "$SOURCE"
      - uses: actions/download-artifact@v7
        with:
          name: ${{ inputs.new }}
          path: wheels/new
      - uses: actions/download-artifact@v7
        with:
          name: ${{ inputs.old }}
          path: wheels/old

      - name: Gate
        id: gate
        run: |
          git diff HEAD^1 HEAD > change.diff  # HEAD merges the pull request into its base.
          status=0
          ortfuzz gate --ort wheels/new/*.whl --baseline wheels/old/*.whl --diff change.diff --repo . \
            --time 600 --out gate --markdown gate/comment.md || status=$?
          echo "status=$status" >> "$GITHUB_OUTPUT"
          if [ -f gate/comment.md ]; then cat gate/comment.md >> "$GITHUB_STEP_SUMMARY"; fi
      - uses: actions/upload-artifact@v6
        with:
          name: ortfuzz-gate
          path: gate
      - name: Comment, unless the pull request is from a fork
        if: github.event.pull_request.head.repo.full_name == github.repository && steps.gate.outputs.status != '2'
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: gh pr comment "$NUMBER" --body-file gate/comment.md --edit-last --create-if-none

      - name: Fail if something is introduced, or if the change did not run
        env:
          STATUS: ${{ steps.gate.outputs.status }}
        run: exit "$STATUS"
