# Pull requests are evaluated and compared with the champion. Only the default branch promotes, and
# only if the secret MLFLOW_TRACKING_URI names a persistent registry.
name: Retrain

on:
  pull_request:
    paths: ["**.dvc", "**.py", params.yaml, dvc.yaml, requirements.txt]
  push:
    branches: [main, master]
    paths: ["**.dvc", "**.py", params.yaml, dvc.yaml, requirements.txt]
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions: {}

concurrency:
  group: retrain-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  retrain:
    # A pull request from a fork gets no secrets, so it cannot pull the logs.
    if: github.event_name != 'pull_request' || github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-latest  # replace with your GPU runner
    timeout-minutes: 360
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install --requirement requirements.txt
      - run: gametape retrain --summary summary.md ${PROMOTE:+--promote}
        env:
          PROMOTE: ${{ github.ref == format('refs/heads/{0}', github.event.repository.default_branch) && 'yes' || '' }}
          MLFLOW_TRACKING_URI: ${{ secrets.MLFLOW_TRACKING_URI }}
          MLFLOW_TRACKING_USERNAME: ${{ secrets.MLFLOW_TRACKING_USERNAME }}
          MLFLOW_TRACKING_PASSWORD: ${{ secrets.MLFLOW_TRACKING_PASSWORD }}
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
          # Add your DVC remote's credentials here, such as AWS_ACCESS_KEY_ID.
      - run: cat summary.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v7
        with:
          name: summary
          path: summary.md

  # A separate job, so that no code from the pull request runs with a token that has write access.
  comment:
    if: github.event_name == 'pull_request'
    needs: retrain
    runs-on: ubuntu-latest
    timeout-minutes: 5
    permissions:
      pull-requests: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          name: summary
      - run: gh pr comment "$NUMBER" --body-file summary.md --edit-last --create-if-none
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
          NUMBER: ${{ github.event.pull_request.number }}
