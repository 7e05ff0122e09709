{{- /* Makes nothing. It refuses values that the schema allows one by one, but that cannot work together. */}}
{{- $values := .Values }}

{{- if $values.embedded.enabled }}
  {{- if gt (int $values.replicas) 1 }}
    {{- fail "SQLite belongs to one process, so embedded.enabled needs replicas: 1. For more replicas, use Postgres and NATS." }}
  {{- else if $values.autoscaling.enabled }}
    {{- fail "SQLite belongs to one process, so embedded.enabled cannot go with autoscaling. Use Postgres and NATS." }}
  {{- else if $values.split }}
    {{- fail "SQLite belongs to one process, so embedded.enabled cannot go with split roles. Use Postgres and NATS." }}
  {{- else if or $values.postgres.existingSecret $values.nats.url $values.nats.existingSecret }}
    {{- fail "embedded.enabled uses no Postgres or NATS, and yet one is named. Remove it, or turn embedded off." }}
  {{- end }}
{{- end }}

{{- range $role, $own := $values.roles }}
  {{- if and $own (not $values.split) }}
    {{- fail (printf "roles.%s has no effect while one Deployment runs every role. Set split: true, or move it to the top." $role) }}
  {{- end }}
{{- end }}

{{- range include "dispatchd.groups" . | fromJsonArray }}
  {{- if .autoscaling.enabled }}
    {{- if gt (int .autoscaling.minReplicas) (int .autoscaling.maxReplicas) }}
      {{- fail (printf "autoscaling.minReplicas is above maxReplicas for %s." .name) }}
    {{- else if not (or .autoscaling.cpuPercent .autoscaling.metrics) }}
      {{- fail (printf "Autoscaling has nothing to go by for %s. Set autoscaling.cpuPercent or autoscaling.metrics." .name) }}
    {{- else if and .autoscaling.cpuPercent (not (dig "requests" "cpu" "" .resources)) }}
      {{- fail (printf "autoscaling.cpuPercent is a share of resources.requests.cpu, which %s does not have." .name) }}
    {{- end }}
  {{- end }}
{{- end }}

{{- with $values.workspace }}
  {{- if gt (len (compact (list .files .configMap.name .git.repo .image.reference))) 1 }}
    {{- fail "A workspace has one source. Set only one of workspace.files, configMap.name, git.repo and image.reference." }}
  {{- else if and .files (not (or (hasKey .files "dispatchd.yaml") (hasKey .files "dispatchd.yml"))) }}
    {{- fail "workspace.files has no dispatchd.yaml. With --set-file, put a backslash before each dot in a path." }}
  {{- else if and .git.httpsSecret .git.sshSecret }}
    {{- fail "A repository is reached over HTTPS or over SSH. Set only one of workspace.git.httpsSecret and sshSecret." }}
  {{- end }}
{{- end }}

{{- with $values.postgres }}
  {{- if and (or .caSecret .clientSecret) (not .existingSecret) }}
    {{- fail "postgres.caSecret and clientSecret are for your own Postgres. Name the Secret with its URL in postgres.existingSecret." }}
  {{- end }}
{{- end }}

{{- with $values.nats }}
  {{- if and .url .existingSecret }}
    {{- fail "NATS has one URL. Set only one of nats.url and nats.existingSecret." }}
  {{- else if contains "@" .url }}
    {{- fail "nats.url holds a credential, which anyone who can list pods could read. Put it in a Secret, and set nats.existingSecret." }}
  {{- else if and (or .caSecret .clientSecret .credsSecret (gt (int .streamReplicas) 1)) (not (or .url .existingSecret)) }}
    {{- fail "nats.caSecret, clientSecret, credsSecret and streamReplicas are for your own NATS. Set nats.url or nats.existingSecret." }}
  {{- end }}
{{- end }}

{{- if and $values.grpc.clientSecret (not $values.grpc.tlsSecret) }}
  {{- fail "A client certificate needs TLS, so grpc.clientSecret needs grpc.tlsSecret." }}
{{- else if and $values.ingress.enabled (not $values.ingress.host) }}
  {{- fail "An Ingress needs ingress.host, which agent cards and webhooks give as their address." }}
{{- else if and $values.httpRoute.enabled (not $values.httpRoute.parentRefs) }}
  {{- fail "A route needs a Gateway to attach to. Name it in httpRoute.parentRefs." }}
{{- else if contains "*" (include "dispatchd.publicUrl" .) }}
  {{- fail "A host with a wildcard cannot be the address in agent cards. Set publicUrl." }}
{{- end }}

{{- range $name, $_ := $values.podLabels }}
  {{- if regexMatch "^(dispatchd/|app.kubernetes.io/(name|instance|component)$)" $name }}
    {{- fail (printf "podLabels cannot set %s, since Services find their pods by it." $name) }}
  {{- end }}
{{- end }}
{{- if and .Values.sandbox.userNamespaces (semverCompare "<1.33.0-0" .Capabilities.KubeVersion.Version) }}
  {{- fail "sandbox.userNamespaces needs Kubernetes 1.33. An older one drops those fields from a pod by default." }}
{{- end }}
