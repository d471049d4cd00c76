# On a pull request, a maintainer's `@regression-perf` compares the kernels' speed, and `/re-test` reruns the failed jobs.
name: comments

on:
  issue_comment: # zizmor: ignore[dangerous-triggers] Every job needs `approve`.
    types: [created]

permissions: {}

jobs:
  # It checks nothing out. The commit that it gives is the one that the maintainer saw.
  approve:
    name: approve
    if: >-
      ${{ github.event.issue.pull_request && github.event.issue.state == 'open' && github.event.comment.user.type == 'User'
      && (startsWith(github.event.comment.body, '@regression-perf') || startsWith(github.event.comment.body, '/re-test')) }}
    runs-on: ubuntu-latest
    timeout-minutes: 5
    permissions:
      pull-requests: read # To find its commit.
    outputs:
      commit: ${{ steps.approve.outputs.commit }}
      base: ${{ steps.approve.outputs.base }}
    steps:
      - id: approve
        name: Check who asks, and for which commit
        env:
          GH_TOKEN: ${{ github.token }}
          REPO: ${{ github.repository }}
          NUMBER: ${{ github.event.issue.number }}
          AUTHOR: ${{ github.event.comment.user.login }}
          ASKED_AT: ${{ github.event.comment.created_at }}
        run: |
          permission=$(gh api "repos/$REPO/collaborators/$AUTHOR/permission" --jq .permission)
          if [[ $permission != admin && $permission != write ]]; then
            echo "::error::Only someone with write access can ask for this."
            exit 1
          fi
          facts=$(gh api "repos/$REPO/pulls/$NUMBER" --jq '[.head.sha, .base.sha, .head.repo.full_name, .head.repo.pushed_at] | @tsv')
          read -r commit base origin pushed_at <<<"$facts"
          if [[ $origin != "$REPO" && ! ($pushed_at && $pushed_at < $ASKED_AT) ]]; then
            echo "::error::The fork was pushed to after the comment. Read the change, and ask again."
            exit 1
          fi
          printf 'commit=%s\nbase=%s\n' "$commit" "$base" >>"$GITHUB_OUTPUT"

  re-test:
    name: re-test
    needs: approve
    if: ${{ startsWith(github.event.comment.body, '/re-test') }}
    runs-on: ubuntu-latest
    timeout-minutes: 5
    permissions:
      actions: write # To rerun jobs.
    steps:
      - name: Rerun what failed in each workflow's latest run
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
          COMMIT: ${{ needs.approve.outputs.commit }}
        run: |
          runs=$(gh run list --commit "$COMMIT" --event pull_request --limit 100 --json databaseId,workflowName,conclusion \
            --jq 'group_by(.workflowName)[] | max_by(.databaseId) | select(.conclusion | test("failure|cancelled|timed_out")) | .databaseId')
          for run in $runs; do gh run rerun "$run" --failed; done
          [[ -n $runs ]] || echo "::notice::No run of $COMMIT has failed."

  # The default branch's noxfile says where to run, so that a pull request can't choose its runner.
  plan:
    name: plan
    needs: approve
    if: ${{ startsWith(github.event.comment.body, '@regression-perf') }}
    runs-on: ubuntu-latest
    timeout-minutes: 10
    permissions:
      contents: read
    outputs:
      matrix: ${{ steps.matrix.outputs.matrix }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - id: matrix
        name: List the jobs
        run: |
          matrix=$(ci/kernlane matrix --tag perf)
          echo "matrix=$matrix" >>"$GITHUB_OUTPUT"

  # The only job that runs the pull request's code. It has no secret, and its token can only read.
  bench:
    name: ${{ matrix.id }}
    needs: [approve, plan]
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    runs-on: ${{ matrix.runs_on }}
    timeout-minutes: 90
    permissions:
      contents: read
    concurrency:
      group: perf-${{ github.event.issue.number }}-${{ matrix.id }}
      cancel-in-progress: true
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          ref: ${{ needs.approve.outputs.commit }}
          fetch-depth: 0
          persist-credentials: false
      - name: Set up the lane's Python
        if: ${{ matrix.python }}
        uses: actions/setup-python@ece7cb06caefa5fff74198d8649806c4678c61a1 # v6.3.0
        with:
          python-version: ${{ matrix.python }}
          allow-prereleases: true
      - name: Compare with where the branch began
        env:
          SESSION: ${{ matrix.session }}
          ID: ${{ matrix.id }}
          BASE: ${{ needs.approve.outputs.base }}
        run: |
          ci/with-tools ci/nox --error-on-missing-interpreters -s "$SESSION" \
            -- --base "$(git merge-base "$BASE" HEAD)" --out ".kernlane/speed/$ID"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: speed-${{ matrix.id }}
          path: .kernlane/speed
          include-hidden-files: true
          overwrite: true

  post:
    name: post
    needs: bench
    if: ${{ !cancelled() && (needs.bench.result == 'success' || needs.bench.result == 'failure') }}
    runs-on: ubuntu-latest
    timeout-minutes: 5
    permissions:
      pull-requests: write # To post the table.
    steps:
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: speed-*
          merge-multiple: true
          path: speed
      - name: Post each table
        if: ${{ !cancelled() }}
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
          NUMBER: ${{ github.event.issue.number }}
          RUN: ${{ github.server_url }}/${{ github.repository }}/actions/runs/${{ github.run_id }}
        run: |
          for table in speed/*/bench.md; do
            if [[ -f $table ]]; then head -c 64000 "$table"; else echo "The comparison failed before it had a table."; fi >comment.md
            printf '\nThe log, the chart and the JSON: %s\n' "$RUN" >>comment.md
            gh pr comment "$NUMBER" --body-file comment.md
          done
