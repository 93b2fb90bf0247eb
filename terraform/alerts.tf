locals {
  channels = concat(var.notification_channels, [for channel in google_monitoring_notification_channel.email : channel.name])

  job_logs = ["resource.type=\"dataflow_step\"", "resource.labels.job_name=~\"^${var.name}-\""]

  failure_messages = [
    "Error occurred in the launcher container", "Timeout in polling result file", "Failed to read the",
    "Failed to start the VM", "Failed to start the launcher VM", "Workflow failed",
  ]

  log_alerts = {
    refused_launch = {
      title  = "a scheduled launch was refused"
      advice = "Dataflow refused Cloud Scheduler's request. The log entry has the status: ALREADY_EXISTS means that the previous run is still active."
      filter = [
        "resource.type=\"cloud_scheduler_job\"",
        "resource.labels.job_id=~\"^${var.name}-\"",
        "jsonPayload.\"@type\"=\"type.googleapis.com/google.cloud.scheduler.logging.AttemptFinished\"",
        "severity>=ERROR",
      ]
    }
    # Scheduler counts these as successes, and a job whose machines never start reports no metric.
    failed_launcher = {
      title  = "a job could not start or finish"
      advice = "The launcher refused the config or the input, a machine did not start, or a step failed. The job's log says why."
      filter = concat(local.job_logs, [
        "log_id(\"dataflow.googleapis.com/job-message\")",
        "severity>=ERROR",
        "(${join(" OR ", formatlist("\"%s\"", local.failure_messages))})",
      ])
    }
    failed_check = {
      title  = "the data failed a check"
      advice = "One of the config's checks does not hold. The log entry gives the check, the count and a few rows."
      filter = concat(local.job_logs, ["severity>=WARNING", "jsonPayload.message=~\"^tftflow check:\""])
    }
    drift = {
      title  = "the data has drifted"
      advice = "A column differs from the fitted data by more than its limit. The log entry names it, and report.html in the output plots it."
      filter = concat(local.job_logs, ["severity>=WARNING", "jsonPayload.message=~\"^tftflow drift:\""])
    }
  }
}

resource "google_monitoring_notification_channel" "email" {
  for_each = var.alert_emails

  project      = var.project_id
  display_name = "${var.name}: ${each.key}"
  type         = "email"
  labels       = { email_address = each.key }

  depends_on = [google_project_service.api]
}

resource "google_monitoring_alert_policy" "failed_job" {
  project               = var.project_id
  display_name          = "${var.name}: a job failed"
  combiner              = "OR"
  notification_channels = local.channels

  conditions {
    display_name = "a job failed"

    condition_threshold {
      filter = join(" AND ", [
        "resource.type=\"dataflow_job\"",
        "metric.type=\"dataflow.googleapis.com/job/is_failed\"",
        "resource.labels.job_name=starts_with(\"${var.name}-\")",
      ])
      comparison      = "COMPARISON_GT"
      threshold_value = 0
      duration        = "0s"

      aggregations {
        alignment_period   = "300s"
        per_series_aligner = "ALIGN_MAX"
      }
    }
  }

  # An incident that stayed open would hide the next day's failure.
  alert_strategy {
    auto_close = "1800s"
  }

  documentation {
    mime_type = "text/markdown"
    content   = "The job's error messages in the Dataflow console say why. Once that is fixed, launch it again with the same parameters."
  }

  depends_on = [google_project_service.api]
}

resource "google_monitoring_alert_policy" "log" {
  for_each = local.log_alerts

  project               = var.project_id
  display_name          = "${var.name}: ${each.value.title}"
  combiner              = "OR"
  notification_channels = local.channels

  conditions {
    display_name = each.value.title

    condition_matched_log {
      filter = join(" AND ", each.value.filter)
    }
  }

  alert_strategy {
    auto_close = "1800s"

    notification_rate_limit {
      period = "300s"
    }
  }

  documentation {
    mime_type = "text/markdown"
    content   = each.value.advice
  }

  depends_on = [google_project_service.api]
}
