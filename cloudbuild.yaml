# Build the image, test it, push it, and publish gs://PROJECT-NAME-templates/VERSION.json.
# `terraform output -raw build_command` prints the command, with the substitutions that match the deployment.
substitutions:
  _REGION: us-central1
  _NAME: tftflow
  _VERSION: 0.4.0
  _MACHINE_TYPE: n2-standard-4
  _MAX_WORKERS: "10"
  _SUBNETWORK: ""
  _KMS_KEY: ""

steps:
  # Each build has its own tag: a running job's new workers must not pull a newer image than its launcher did.
  - id: build
    name: gcr.io/cloud-builders/docker
    args:
      - build
      - --tag
      - &image ${_REGION}-docker.pkg.dev/${PROJECT_ID}/${_NAME}/tftflow:${_VERSION}-${BUILD_ID}
      - --build-arg
      - IMAGE=${_REGION}-docker.pkg.dev/${PROJECT_ID}/${_NAME}/tftflow:${_VERSION}-${BUILD_ID}
      - .

  # In the image itself, so that the test sees what was left out of it. The whole suite belongs to CI.
  - id: test
    name: *image
    entrypoint: bash
    args: [scripts/smoke_test.sh]

  - id: push
    name: gcr.io/cloud-builders/docker
    args: [push, *image]

  - id: publish
    name: gcr.io/google.com/cloudsdktool/google-cloud-cli:slim
    entrypoint: bash
    args: [scripts/publish_template.sh]
    env:
      - IMAGE=${_REGION}-docker.pkg.dev/${PROJECT_ID}/${_NAME}/tftflow:${_VERSION}-${BUILD_ID}
      - TEMPLATE=gs://${PROJECT_ID}-${_NAME}-templates/${_VERSION}.json
      - TEMP_BUCKET=gs://${PROJECT_ID}-${_NAME}-temp
      - WORKER_ACCOUNT=${_NAME}-worker@${PROJECT_ID}.iam.gserviceaccount.com
      - MACHINE_TYPE=${_MACHINE_TYPE}
      - MAX_WORKERS=${_MAX_WORKERS}
      - SUBNETWORK=${_SUBNETWORK}
      - KMS_KEY=${_KMS_KEY}

timeout: 3600s
options:
  # A build that runs as its own service account must say where its logs go.
  logging: CLOUD_LOGGING_ONLY
