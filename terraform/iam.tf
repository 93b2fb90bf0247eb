locals {
  accounts = {
    worker    = "Runs tftflow's launcher and workers"
    scheduler = "Launches tftflow's scheduled jobs"
    builder   = "Builds and publishes tftflow's image and template"
  }

  project_roles = {
    worker    = "roles/dataflow.worker"
    scheduler = "roles/dataflow.developer"
    builder   = "roles/logging.logWriter"
  }

  repository_roles = {
    worker  = "roles/artifactregistry.reader"
    builder = "roles/artifactregistry.writer"
  }

  # Writers are object admins because publishing renames and deletes files.
  bucket_roles = {
    "worker/data"         = "roles/storage.objectViewer"
    "worker/output"       = "roles/storage.objectAdmin"
    "worker/temp"         = "roles/storage.objectAdmin"
    "worker/templates"    = "roles/storage.objectViewer"
    "scheduler/temp"      = "roles/storage.objectAdmin"
    "scheduler/templates" = "roles/storage.objectViewer"
    "builder/templates"   = "roles/storage.objectAdmin"
  }

  existing_bucket_roles = merge(
    { for bucket in var.input_buckets : bucket => "roles/storage.objectViewer" },
    { for bucket in var.output_buckets : bucket => "roles/storage.objectAdmin" },
  )

  key_users = var.kms_key == null ? {} : {
    dataflow = "service-${data.google_project.this[0].number}@dataflow-service-producer-prod.iam.gserviceaccount.com"
    compute  = "service-${data.google_project.this[0].number}@compute-system.iam.gserviceaccount.com"
    storage  = data.google_storage_project_service_account.this[0].email_address
  }
}

resource "google_service_account" "account" {
  for_each = local.accounts

  project      = var.project_id
  account_id   = "${var.name}-${each.key}"
  display_name = each.value

  depends_on = [google_project_service.api]
}

resource "google_project_iam_member" "account" {
  for_each = local.project_roles

  project = var.project_id
  role    = each.value
  member  = google_service_account.account[each.key].member
}

# Creating a job takes these besides dataflow.developer. dataflow.admin has them, but also opens every bucket's objects.
resource "google_project_iam_custom_role" "job_creator" {
  project     = var.project_id
  role_id     = "${replace(var.name, "-", "_")}_job_creator"
  title       = "${var.name}: what creating a Dataflow job needs"
  permissions = ["compute.machineTypes.get", "storage.buckets.get"]

  depends_on = [google_project_service.api]
}

resource "google_project_iam_member" "job_creator" {
  project = var.project_id
  role    = "projects/${var.project_id}/roles/${google_project_iam_custom_role.job_creator.role_id}"
  member  = google_service_account.account["scheduler"].member
}

resource "google_service_account_iam_member" "scheduler_acts_as_worker" {
  service_account_id = google_service_account.account["worker"].name
  role               = "roles/iam.serviceAccountUser"
  member             = google_service_account.account["scheduler"].member
}

resource "google_artifact_registry_repository_iam_member" "account" {
  for_each = local.repository_roles

  project    = var.project_id
  location   = var.region
  repository = google_artifact_registry_repository.images.repository_id
  role       = each.value
  member     = google_service_account.account[each.key].member
}

resource "google_storage_bucket_iam_member" "account" {
  for_each = local.bucket_roles

  bucket = google_storage_bucket.bucket[split("/", each.key)[1]].name
  role   = each.value
  member = google_service_account.account[split("/", each.key)[0]].member
}

resource "google_storage_bucket_iam_member" "existing" {
  for_each = local.existing_bucket_roles

  bucket = each.key
  role   = each.value
  member = google_service_account.account["worker"].member
}

data "google_project" "this" {
  count = var.kms_key == null ? 0 : 1

  project_id = var.project_id

  depends_on = [google_project_service.api]
}

data "google_storage_project_service_account" "this" {
  count = var.kms_key == null ? 0 : 1

  project = var.project_id

  depends_on = [google_project_service.api]
}

resource "google_kms_crypto_key_iam_member" "agent" {
  for_each = local.key_users

  crypto_key_id = var.kms_key
  role          = "roles/cloudkms.cryptoKeyEncrypterDecrypter"
  member        = "serviceAccount:${each.value}"
}
