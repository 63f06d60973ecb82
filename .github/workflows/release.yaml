# On a tag such as v0.3.0, publishes the image and the Helm chart to this repository's GitHub container registry:
#
#   image: REGISTRY/OWNER/REPOSITORY:VERSION
#   chart: oci://REGISTRY/OWNER/REPOSITORY/charts/gpu-ledger, with the same version
#
# REGISTRY is the repository variable of that name, because the github context does not contain the registry's host.
# This workflow has been checked with actionlint. It has not run on GitHub.
name: Release

on:
  push:
    tags: ["v*"]

permissions: {}

defaults:
  run:
    shell: bash

jobs:
  publish:
    # This runner image includes Docker and Helm.
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: read
      packages: write
    env:
      REGISTRY: ${{ vars.REGISTRY }}
    steps:
      - name: Choose the image's name and version
        run: |
          if [[ ! "$REGISTRY" =~ ^[A-Za-z0-9.-]+(:[0-9]+)?$ ]]; then
            echo "::error::The repository variable REGISTRY is not set, or is not a host name." \
              "Set it to the host of GitHub's container registry, without https:// or a path, and run this job again."
            exit 1
          fi
          # An image name must be in lower case.
          {
            echo "IMAGE=${REGISTRY,,}/${GITHUB_REPOSITORY,,}"
            echo "VERSION=${GITHUB_REF_NAME#v}"
          } >> "$GITHUB_ENV"

      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false

      - name: Check that the tag matches the package and the chart
        run: |
          check() {
            found=$(sed -n "s/^$2//p" "$1" | tr -d '"')
            if [[ "$found" != "$VERSION" ]]; then
              echo "::error file=$1::The tag is $GITHUB_REF_NAME, but $1 has '$2$found'. Make them match, and tag again."
              exit 1
            fi
          }
          check exporter/gpu_ledger/__init__.py '__version__ = '
          check deploy/chart/Chart.yaml 'version: '
          check deploy/chart/Chart.yaml 'appVersion: '

      # This comes before any push, so that a broken chart publishes nothing. The image's tag defaults to appVersion.
      - name: Package the chart with this release's image as its default
        run: |
          sed -i "s|^  repository: \"\"\$|  repository: \"$IMAGE\"|" deploy/chart/values.yaml
          helm package deploy/chart --destination "$RUNNER_TEMP"
          images=$(helm template "$RUNNER_TEMP/gpu-ledger-$VERSION.tgz" | sed -n 's/^ *image: "\(.*\)"$/\1/p' | sort -u)
          if [[ "$images" != "$IMAGE:$VERSION" ]]; then
            echo "::error::The packaged chart uses the image '$images' instead of $IMAGE:$VERSION." \
              "Check that image.repository and image.tag are empty in deploy/chart/values.yaml."
            exit 1
          fi

      - uses: docker/setup-qemu-action@96fe6ef7f33517b61c61be40b68a1882f3264fb8 # v4.2.0
        with:
          platforms: arm64

      - uses: docker/setup-buildx-action@37fe631027851001ddb9b187196cc803df7f5f0e # v4.3.0

      - name: Log in to the registry
        env:
          TOKEN: ${{ github.token }}
        run: |
          docker login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
          helm registry login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"

      - name: Build and push the image
        run: |
          docker buildx build --file Containerfile --platform linux/amd64,linux/arm64 \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
            --tag "$IMAGE:$VERSION" --push .

      # Helm adds the chart's name and version. Without /charts, the chart could get the same name and tag as the image.
      - name: Push the chart
        run: helm push "$RUNNER_TEMP/gpu-ledger-$VERSION.tgz" "oci://$IMAGE/charts"
