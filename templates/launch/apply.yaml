# Apply the newest fit to yesterday's files. Replace my-project, then:
#   gcloud dataflow flex-template run tftflow-apply --flags-file=templates/launch/apply.yaml
--project: my-project
--region: us-central1
--template-file-gcs-location: gs://my-project-tftflow-templates/0.4.0.json
--launcher-machine-type: e2-standard-2
--parameters:
  input: gs://my-project-tftflow-data/orders/{date-1}/*.csv
  transform_fn: gs://my-project-tftflow-output/fits/{latest}
  output: gs://my-project-tftflow-output/examples/{date-1}
  overwrite: skip
