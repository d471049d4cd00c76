name: kernlane pull request

on:
  pull_request:
  push:
    branches: [<<BRANCH>>] # These runs keep the history and the dependency map that pull requests start from.

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  lanes:
    name: lanes
    uses: ./.github/workflows/kernlane-lanes.yml # zizmor: ignore[self-repository] actionlint doesn't know `$/`.
    with:
      tag: pr
      # The merge commit's first parent. The event's base.sha can be older, which would add other people's changes.
      changed: ${{ github.event_name == 'pull_request' && 'HEAD^1' || '' }}
