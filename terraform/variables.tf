variable "project_id" {
  description = "The project whose Batch jobs are supervised. rebatch is deployed into it."
  type        = string
  nullable    = false

  validation {
    condition     = can(regex("^[a-z][a-z0-9-]{4,28}[a-z0-9]$", var.project_id))
    error_message = "project_id must be a project's id, such as my-project: not its number or its display name."
  }
}

variable "region" {
  description = "Where the functions, the database and the buckets live. It cannot be changed later."
  type        = string
  default     = "us-central1"
  nullable    = false

  validation {
    condition     = can(regex("^[a-z]+-[a-z]+[0-9]+$", var.region))
    error_message = "region must be one region, such as us-central1: not a zone or a multi-region."
  }
}

variable "regions" {
  description = "The regions in which jobs are submitted; the first is the CLI's default. If empty, just `region`."
  type        = list(string)
  default     = []
  nullable    = false

  validation {
    condition     = alltrue([for region in var.regions : can(regex("^[a-z]+-[a-z]+[0-9]+$", region))])
    error_message = "Each of regions must be one region, such as us-central1: not a zone or a multi-region."
  }
}

variable "name" {
  description = "Names everything that the module makes, so that one project can hold several deployments."
  type        = string
  default     = "rebatch"
  nullable    = false

  # A database's id has at least 4 characters, and an account's, such as <name>-on-command, at most 30.
  validation {
    condition     = can(regex("^[a-z][a-z0-9-]{2,17}[a-z0-9]$", var.name))
    error_message = "name must be 4 to 19 lower-case letters, digits and hyphens, starting with a letter and not ending with a hyphen."
  }

  validation {
    condition     = !strcontains(var.name, "goog")
    error_message = "name must not contain \"goog\": Pub/Sub and Cloud Storage reserve such names."
  }
}

variable "policy_file" {
  description = "The path of a policy, in YAML or JSON. Without one the built-in policy applies."
  type        = string
  default     = null

  validation {
    condition     = var.policy_file == null || can(keys(try(yamldecode(file(var.policy_file)), jsondecode(file(var.policy_file)))))
    error_message = "policy_file must be the path of a UTF-8 file that holds a YAML or JSON map. `rebatch policy check FILE` says what is wrong with one."
  }

  # length() counts characters, so the bytes are counted through base64, which has 4 characters for every 3.
  validation {
    condition     = try(floor(length(trimsuffix(trimsuffix(filebase64(var.policy_file), "="), "=")) * 3 / 4), 0) <= 1000000
    error_message = "policy_file is larger than the limit of 1,000,000 bytes: remove comments, or move what profiles repeat under `defaults`."
  }
}

variable "job_service_accounts" {
  description = "The emails of the accounts that jobs run as. A job under any other account is diagnosed, but its retry is refused."
  type        = set(string)
  default     = []
  nullable    = false

  validation {
    condition     = alltrue([for email in var.job_service_accounts : can(regex("^[a-z0-9-]{6,}@[a-z0-9.-]+\\.gserviceaccount\\.com$", email))])
    error_message = "Each of job_service_accounts must be a bare email, such as batch-jobs@my-project.iam.gserviceaccount.com, with no \"serviceAccount:\" before it."
  }
}

variable "output_buckets" {
  description = "The buckets in which jobs' declared outputs and checkpoints are looked for. rebatch may list them, but not read them."
  type        = set(string)
  default     = []
  nullable    = false

  validation {
    condition     = alltrue([for bucket in var.output_buckets : can(regex("^[a-z0-9][a-z0-9._-]{1,220}[a-z0-9]$", bucket))])
    error_message = "Each of output_buckets must be a bucket's bare name, with no gs:// and no path."
  }
}

variable "image_repositories" {
  description = "The private repositories of images whose entrypoint jobs rely on, as LOCATION-docker.pkg.dev/PROJECT/REPOSITORY or gcr.io/PROJECT. rebatch reads an image there to retry part of an array."
  type        = set(string)
  default     = []
  nullable    = false

  validation {
    condition     = alltrue([for path in var.image_repositories : can(regex("^([a-z0-9-]+-docker\\.pkg\\.dev/[a-z0-9-]+/[a-z0-9._-]+|((us|eu|asia)\\.)?gcr\\.io/[a-z0-9-]+)$", path))])
    error_message = "Each of image_repositories must be a repository, such as us-docker.pkg.dev/my-project/tools or gcr.io/my-project, with no image or tag after it."
  }
}

variable "operators" {
  description = "Who may read the ledger and send commands, as IAM members such as group:oncall@example.com."
  type        = set(string)
  default     = []
  nullable    = false

  validation {
    condition     = alltrue([for member in var.operators : can(regex("^((user|group|serviceAccount):[^@\\s]+@[^@\\s]+|principal(Set)?://iam\\.googleapis\\.com/\\S+)$", member))])
    error_message = "Each of operators must be user:EMAIL, group:EMAIL, serviceAccount:EMAIL or a principal:// or principalSet:// identifier. Whole domains and the public are refused."
  }
}

variable "notification_channels" {
  description = "The Cloud Monitoring channels that the alerts go to. Without any, alerts show only in the Cloud console."
  type        = list(string)
  default     = []
  nullable    = false

  validation {
    condition     = alltrue([for channel in var.notification_channels : can(regex("^projects/[^/]+/notificationChannels/[0-9]+$", channel))])
    error_message = "Each of notification_channels must be a channel's full name, projects/PROJECT/notificationChannels/NUMBER."
  }
}
