# Runs every session of noxfile.py that has a tag, and merges the reports. It names no lane itself.
name: lanes

on:
  workflow_call:
    inputs:
      tag:
        type: string
        required: true
      changed:
        description: Run only what the changes since this commit can affect.
        type: string
        default: ""

permissions:
  contents: read

jobs:
  plan:
    name: plan
    runs-on: ubuntu-latest
    timeout-minutes: 10
    outputs:
      matrix: ${{ steps.matrix.outputs.matrix }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        with:
          path: .kernlane/*.json
          key: history-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: history-
      # A pull request finds its own history first, and the map in that is from its first run. This one replaces it.
      - uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        with:
          path: .kernlane/dependencies.json
          key: map-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: map-
      - id: matrix
        name: List the jobs
        env:
          TAG: ${{ inputs.tag }}
        run: |
          mkdir -p .kernlane
          ci/kernlane matrix --tag "$TAG" >.kernlane/matrix.json
          echo "matrix=$(<.kernlane/matrix.json)" >>"$GITHUB_OUTPUT"
      # Every shard must be cut from one history, and the cache may change between their starts.
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: history
          path: .kernlane/*.json
          include-hidden-files: true
          overwrite: true

  test:
    name: ${{ matrix.id }}
    needs: plan
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    runs-on: ${{ matrix.runs_on }}
    # A fork's code waits for this environment's reviewers before it gets any runner but GitHub's own.
    environment: >-
      ${{ github.event_name == 'pull_request' && github.event.pull_request.head.repo.full_name != github.repository
      && join(matrix.runs_on) != 'ubuntu-latest' && 'fork-approval' || '' }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          fetch-depth: 0 # For --changed, and for the tests that install the last release.
          persist-credentials: false
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: history
          path: .kernlane
      - name: Cache the build
        uses: actions/cache@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        with:
          path: ~/.cache/ccache
          key: build-${{ matrix.id }}-${{ hashFiles('CMakeLists.txt', 'csrc/**') }}
          restore-keys: build-${{ matrix.id }}-
      - name: Cache the kernels
        uses: actions/cache@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        with:
          path: |
            .kernlane/compilers
            .kernlane/jit
            ~/.tilelang/cache
            ~/.triton/cache
          key: kernels-${{ matrix.id }}-${{ github.sha }}
          restore-keys: kernels-${{ matrix.id }}-
      - name: Set up the lane's Python
        if: ${{ matrix.python }}
        uses: actions/setup-python@ece7cb06caefa5fff74198d8649806c4678c61a1 # v6.3.0
        with:
          python-version: ${{ matrix.python }}
          allow-prereleases: true
      - name: Run the session
        env:
          SESSION: ${{ matrix.session }}
          IS_LANE: ${{ matrix.lane }}
          ID: ${{ matrix.id }}
          SHARD: ${{ matrix.shard }}
          CHANGED: ${{ inputs.changed }}
        run: |
          flags=()
          if [[ $IS_LANE == true ]]; then
            flags=(--out ".kernlane/runs-of-ci/$ID" ${SHARD:+--shard "$SHARD"} ${CHANGED:+--changed "$CHANGED"})
          fi
          ci/with-tools ci/nox --error-on-missing-interpreters -s "$SESSION" -- "${flags[@]}"
      - if: ${{ !cancelled() && matrix.lane }}
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: run-${{ matrix.id }}
          path: .kernlane/runs-of-ci
          include-hidden-files: true
          overwrite: true

  # The one check to require. It always runs, since GitHub counts a skipped check as a pass.
  report:
    name: report
    needs: [plan, test]
    if: ${{ always() }}
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: history
          path: .kernlane
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: run-*
          merge-multiple: true
          path: .kernlane/runs-of-ci
      - name: Merge
        run: |
          if [[ -d .kernlane/runs-of-ci ]]; then
            ci/kernlane merge .kernlane/runs-of-ci/* --out .kernlane/out/merged
          else
            mkdir -p .kernlane/out/merged
            echo "No lane has left a report." >.kernlane/out/merged/summary.md
          fi
      - name: Write the summary
        if: ${{ !cancelled() }}
        run: cat .kernlane/out/merged/summary.md >>"$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: report
          path: .kernlane/out/merged
          include-hidden-files: true
          overwrite: true
      - if: ${{ !cancelled() }}
        uses: actions/cache/save@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        with:
          path: .kernlane/*.json
          key: history-${{ github.run_id }}-${{ github.run_attempt }}
      - if: ${{ !cancelled() && github.event_name != 'pull_request' && hashFiles('.kernlane/dependencies.json') }}
        uses: actions/cache/save@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        with:
          path: .kernlane/dependencies.json
          key: map-${{ github.run_id }}-${{ github.run_attempt }}
      - name: Require every job
        if: ${{ always() }}
        env:
          RESULT: ${{ needs.test.result }}
        run: test "$RESULT" = success
