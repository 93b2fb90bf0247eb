"""The Flex launcher's side of a launch."""

import uuid
from dataclasses import dataclass

from google.cloud.dataflow_v1beta3 import Job


@dataclass
class Launcher:
    bucket: object
    endpoint: str

    def arguments(self, parameters):
        """The command line of a new launch."""
        self.name = uuid.uuid4().hex
        launchers_own = {
            "runner": "DataflowRunner",
            "project": "demo-project",
            "region": "us-central1",
            "job_name": "tftflow-test",
            "template_location": f"{self.bucket.url}/{self.name}/job_object",
            "staging_location": f"{self.bucket.url}/{self.name}/staging",
            "temp_location": f"{self.bucket.url}/{self.name}/temp",
            "service_account_email": "tftflow-worker@demo-project.iam.gserviceaccount.com",
            "labels": '{"goog-dataflow-provided-template-type": "flex"}',
        }
        on_loopback = {"dataflow_endpoint": self.endpoint}
        flags = [f"--{name}={value}" for name, value in {**parameters, **launchers_own, **on_loopback}.items()]
        return [*flags, "--no_auth"]

    def job_file(self):
        return Job.from_json(self.bucket.get(f"{self.name}/job_object"))

    def staged_graph(self):
        assert self.job_file().name == "tftflow-test"
        (name,) = [name for name in self.bucket.names(self.name) if name.endswith("/pipeline.pb")]
        return self.bucket.get(name)
