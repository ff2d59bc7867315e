name: Matrix

# Never add a pull request trigger: it would run a fork's code on the GPU runner.
on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:
    inputs:
      scenarios:
        description: Scenario names, separated by spaces. All by default.
        type: string
      environments:
        description: Environment names or globs, separated by spaces. All by default.
        type: string
      shards:
        description: The most shards to make.
        type: string
        default: "8"
      fresh-locks:
        description: Lock afresh, as the nightly run does.
        type: boolean

permissions:
  contents: read

concurrency:
  group: matrix-${{ github.event_name }}-${{ github.ref }}

env:
  SCENARIOS: ${{ inputs.scenarios }}
  ENVIRONMENTS: ${{ inputs.environments }}
  FRESH_LOCKS: ${{ github.event_name == 'schedule' || inputs.fresh-locks }}

jobs:
  plan:
    name: Plan
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    outputs:
      count: ${{ steps.plan.outputs.count }}
      cpu: ${{ steps.plan.outputs.cpu }}
      gpu: ${{ steps.plan.outputs.gpu }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - id: plan
        uses: ./
        with:
          stage: plan
          shards: ${{ inputs.shards || '8' }}
          scenarios: ${{ env.SCENARIOS }}
          environments: ${{ env.ENVIRONMENTS }}

  cpu:
    name: CPU shard ${{ matrix.shard }}
    needs: plan
    if: needs.plan.outputs.cpu != '[]'
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    strategy:
      fail-fast: false
      matrix:
        shard: ${{ fromJSON(needs.plan.outputs.cpu) }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: ./
        with:
          stage: shard
          shard: ${{ matrix.shard }}
          shards: ${{ needs.plan.outputs.count }}
          scenarios: ${{ env.SCENARIOS }}
          environments: ${{ env.ENVIRONMENTS }}
          fresh-locks: ${{ env.FRESH_LOCKS }}

  # With the repository variable GPU_RUNNER set to none, hosted runners report these cells as skipped.
  gpu:
    name: GPU shard ${{ matrix.shard }}
    needs: plan
    if: needs.plan.outputs.gpu != '[]'
    runs-on: ${{ vars.GPU_RUNNER == 'none' && 'ubuntu-24.04' || fromJSON('["self-hosted", "gpu"]') }}
    timeout-minutes: 360
    strategy:
      fail-fast: false
      matrix:
        shard: ${{ fromJSON(needs.plan.outputs.gpu) }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: ./
        with:
          stage: shard
          shard: ${{ matrix.shard }}
          shards: ${{ needs.plan.outputs.count }}
          device: ${{ vars.GPU_RUNNER == 'none' && 'auto' || 'gpu' }}
          scenarios: ${{ env.SCENARIOS }}
          environments: ${{ env.ENVIRONMENTS }}
          fresh-locks: ${{ env.FRESH_LOCKS }}

  merge:
    name: Report
    needs: [plan, cpu, gpu]
    if: ${{ !cancelled() && needs.plan.result == 'success' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: ./
        with:
          stage: merge
          shards: ${{ needs.plan.outputs.count }}
          scenarios: ${{ env.SCENARIOS }}
          environments: ${{ env.ENVIRONMENTS }}
