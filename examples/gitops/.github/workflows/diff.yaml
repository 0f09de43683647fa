# Comments on a pull request what it would change, and its risks. It needs no cluster.
name: davit diff

on:
  pull_request:
    paths: ["clusters/**"]

permissions:
  contents: read
  pull-requests: write

concurrency:
  group: davit-diff-${{ github.event.number }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  diff:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      # This is the pull request merged into its base, so HEAD^ is the base.
      - uses: actions/checkout@v4
        with:
          fetch-depth: 2
          persist-credentials: false
      - name: Install davit
        env:
          # Set this variable of the repository to the URL of a release's archive for linux-amd64.
          ARCHIVE: ${{ vars.DAVIT_ARCHIVE }}
        run: |
          mkdir "$RUNNER_TEMP/bin"
          curl --fail --silent --show-error --location -- "$ARCHIVE" | tar --extract --gzip --directory "$RUNNER_TEMP/bin" davit
          echo "$RUNNER_TEMP/bin" >>"$GITHUB_PATH"
      - name: Check that every image is pinned
        run: davit pin --check clusters
      - name: Compare each changed file with its base
        run: ci/diff.sh HEAD^ >"$RUNNER_TEMP/comment.md"
      - name: Add the diff to the run's summary
        run: cat "$RUNNER_TEMP/comment.md" >>"$GITHUB_STEP_SUMMARY"
      # The token of a pull request from a fork may not comment.
      - name: Comment
        if: github.event.pull_request.head.repo.full_name == github.repository
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.number }}
        run: gh pr comment "$NUMBER" --body-file "$RUNNER_TEMP/comment.md" --edit-last --create-if-none
