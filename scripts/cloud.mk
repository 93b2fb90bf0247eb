# The targets that concern Google Cloud. The top-level Makefile includes this file.

.PHONY: tools metadata image-check

tools: ## Install Terraform, its Google provider, TFLint and Chromium for the tests that need them
	scripts/install_tools.sh

metadata: setup ## Write templates/metadata.json from the flags of `run`
	.venv/bin/python scripts/template_metadata.py >templates/metadata.json.new
	mv templates/metadata.json.new templates/metadata.json

image-check: setup ## Build the Dockerfile on stand-in bases and run the smoke test inside it (needs root)
	scripts/check_image.sh
