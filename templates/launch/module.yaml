# Run your own preprocessing_fn on TFRecord files. Replace my-project, then:
#   gcloud dataflow flex-template run tftflow-module --flags-file=templates/launch/module.yaml
--project: my-project
--region: us-central1
--template-file-gcs-location: gs://my-project-tftflow-templates/0.4.0.json
--launcher-machine-type: e2-standard-2
--parameters:
  input: gs://my-project-tftflow-data/examples/*.gz
  schema: gs://my-project-tftflow-data/schema.pbtxt
  module_file: gs://my-project-tftflow-data/code/preprocessing.py
  custom_config: '{"top_k": 1000, "columns": ["shop", "city"]}'
  output: gs://my-project-tftflow-output/module/{run_id}
