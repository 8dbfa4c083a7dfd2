---
name: Test
"on":
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false

      # Ubuntu's copy is older than Debian 13, which the lab's nodes run.
      - name: Take Debian's current archive keys
        shell: bash
        run: |
          keyring=/usr/share/keyrings/debian-archive-keyring.gpg
          sudo apt-get update -q
          sudo apt-get install -qy debian-archive-keyring
          docker run --rm debian:trixie-slim cat "$keyring" | sudo tee "$keyring" > /dev/null

      # Docker's rules drop forwarded packets, and with br_netfilter also those that stay on one bridge.
      - name: Let the lab's machines reach each other
        run: sudo iptables --insert FORWARD --in-interface gpulab --out-interface gpulab --jump ACCEPT

      # Profiles attach by path, so the runner's would apply to the nodes' runc and busybox.
      - name: Unload AppArmor's profiles
        run: sudo aa-teardown

      - name: Test
        run: sudo make test

  publish-check:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false

      - name: Check the archive for Galaxy
        run: make publish-check
