# Fit on a folder of CSV files and transform them. Replace my-project, then:
#   gcloud dataflow flex-template run tftflow-fit --flags-file=templates/launch/fit.yaml
--project: my-project
--region: us-central1
--template-file-gcs-location: gs://my-project-tftflow-templates/0.4.0.json
--launcher-machine-type: e2-standard-2
--parameters:
  input: gs://my-project-tftflow-data/orders/*.csv
  output: gs://my-project-tftflow-output/fits/{date}
  label_columns: returned,refunded
  max_bad_rows: 0.1%
