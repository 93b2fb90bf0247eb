resource "google_bigquery_dataset_iam_member" "worker" {
  for_each = var.bigquery_datasets

  project    = strcontains(each.key, ".") ? split(".", each.key)[0] : var.project_id
  dataset_id = reverse(split(".", each.key))[0]
  role       = "roles/bigquery.dataViewer"
  member     = google_service_account.account["worker"].member

  depends_on = [google_project_service.api]
}

# These let the worker open sessions and run queries at this project's cost. They give access to no data, and cannot
# be granted on a dataset.
resource "google_project_iam_member" "bigquery" {
  for_each = toset(length(var.bigquery_datasets) == 0 ? [] : ["roles/bigquery.readSessionUser", "roles/bigquery.jobUser"])

  project = var.project_id
  role    = each.key
  member  = google_service_account.account["worker"].member
}
