# The alerts about runs. An alert on log lines opens at most 20 incidents a day, which one bad night uses up. So these
# count the lines in a metric, and open one incident for each kind of trouble, however many runs have it.

locals {
  # Each set of `labels` is an incident, so they must have few values. Silent jobs are few and dear, so each gets its own.
  run_alerts = {
    failed = {
      event    = "run_ended"
      labels   = ["cause"]
      severity = "WARNING"
      title    = "runs gave up"
      subject  = "$${metric.label.cause}"
      text     = "Runs ended with tasks that will not be retried again. The cause is $${metric.label.cause}. `rebatch list --state failed --since 2h` lists them, and `--cause` narrows that."
      section  = "A run gave up"
    }
    held = {
      event    = "run_stuck"
      labels   = ["hold", "cause"]
      severity = "WARNING"
      title    = "runs are held"
      subject  = "$${metric.label.hold}, after $${metric.label.cause}"
      text     = "Retries are held ($${metric.label.hold}), after failures with the cause $${metric.label.cause}. `rebatch list --state held` lists the runs."
      section  = "A run is stuck"
    }
    queued = {
      event    = "run_stuck"
      labels   = ["cause"]
      severity = "WARNING"
      title    = "jobs cannot get VMs"
      subject  = "$${metric.label.cause}"
      text     = "Jobs have queued for twice their patience, and rebatch has not moved them. The cause is $${metric.label.cause}."
      section  = "A run is stuck"
    }
    silent = {
      event    = "run_stuck"
      labels   = ["job", "run"]
      severity = "ERROR"
      title    = "a costly job is silent"
      subject  = "$${metric.label.job}"
      text     = "The job $${metric.label.job} shows no sign of life, and is still being billed. If it has hung, stop it: `rebatch cancel $${metric.label.run}`."
      section  = "A run is stuck"
    }
  }

  run_alert_metrics = { for state, alert in local.run_alerts : "${state}_runs" => {
    filter     = "jsonPayload.event=\"${alert.event}\" AND jsonPayload.state=\"${state}\""
    labels     = alert.labels
    sums_tasks = false
  } }

  # An incident stays open for this long after its last run, and is sent again this often. So no run goes untold.
  run_alert_period = "3600s"
}

resource "google_monitoring_alert_policy" "runs" {
  for_each = local.run_alerts

  project               = var.project_id
  display_name          = "${var.name}: ${each.value.title}"
  severity              = each.value.severity
  combiner              = "OR"
  notification_channels = var.notification_channels
  user_labels           = local.labels

  conditions {
    display_name = "Runs were found ${each.key} in the last hour"

    condition_prometheus_query_language {
      query                     = "sum by (${join(", ", each.value.labels)}) (increase(${local.promql_prefix}_${each.key}_runs{monitored_resource=\"cloud_run_revision\"}[${local.run_alert_period}])) > 0"
      evaluation_interval       = "60s"
      disable_metric_validation = true
    }
  }

  dynamic "alert_strategy" {
    for_each = length(var.notification_channels) > 0 ? [true] : []

    content {
      notification_channel_strategy {
        notification_channel_names = var.notification_channels
        renotify_interval          = local.run_alert_period
      }
    }
  }

  documentation {
    subject = "${var.name}: ${each.value.title}: ${each.value.subject}"
    content = <<-EOT
      ${each.value.text}

      This gives each run's id and what to do, and `rebatch show RUN` gives the evidence:

      `gcloud logging read '${join(" AND ", concat([local.run_alert_metrics["${each.key}_runs"].filter], [for label in each.value.labels : "jsonPayload.${label}=\"$${metric.label.${label}}\""]))}' --project ${var.project_id} --format 'value(jsonPayload.run, jsonPayload.fix)'`

      See "${each.value.section}" in rebatch's docs/runbook.md.
    EOT
  }

  depends_on = [google_logging_metric.main]
}
