name: kernlane nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: kernlane-nightly

jobs:
  lanes:
    name: lanes
    uses: ./.github/workflows/kernlane-lanes.yml # zizmor: ignore[self-repository] actionlint doesn't know `$/`.
    with:
      tag: nightly

  # It checks nothing out, so none of the project's code runs with this token.
  issue:
    name: issue
    needs: lanes
    if: ${{ !cancelled() && github.event_name == 'schedule' }}
    runs-on: ubuntu-latest
    timeout-minutes: 5
    permissions:
      issues: write # To open, update and close the one issue.
    steps:
      - name: Open, update or close the issue
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
          RESULT: ${{ needs.lanes.result }}
          RUN: ${{ github.server_url }}/${{ github.repository }}/actions/runs/${{ github.run_id }}
        run: |
          label=nightly-failure
          number=$(gh issue list --label "$label" --state open --limit 1 --json number --jq '.[].number')
          if [[ $RESULT == success ]]; then
            [[ -z $number ]] || gh issue close "$number" --comment "The nightly run passes again: $RUN"
          elif [[ -n $number ]]; then
            gh issue comment "$number" --body "It still fails: $RUN"
          else
            gh label create "$label" --force
            gh issue create --label "$label" --title "The nightly run fails" --body "Its summary and reports: $RUN"
          fi
