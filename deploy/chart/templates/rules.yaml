{{- $kind := include "gpu-ledger.monitorKind" . }}
{{- if and .Values.rules.enabled (ne $kind "none") }}
{{- $settings := .Values.settings }}
{{- $parsed := dict }}
{{- if .Values.rules.file }}{{ $parsed = fromYaml .Values.rules.file }}{{ else }}{{ $parsed = include "gpu-ledger.rules" . | fromJson }}{{ end }}
{{- $groups := get $parsed "groups" | required (print "rules.file has no rule groups. Save the output of `gpu-ledger rules` to a file, and pass that file with --set-file (not --set). " (get $parsed "Error")) }}
{{- range $group := $groups }}
{{- $kept := list }}
{{- range .rules }}
{{- if or $.Values.agents.enabled (get $settings "prometheus-url") (ne (dig "labels" "problem" "" .) "no_agent") }}{{ $kept = append $kept . }}{{ end }}
{{- if eq $kind "ClusterPodMonitoring" }}{{ $_ := unset . "keep_firing_for" }}{{ end }}
{{- with and $.Values.rules.file .annotations }}
{{- if hasPrefix "/d/" (get . "dashboard_url") }}
{{- $_ := set . "dashboard_url" (print (get $settings "grafana-url" | trimSuffix "/") .dashboard_url) }}
{{- end }}
{{- if and (get $settings "runbook-url") (hasPrefix "alerts/runbooks/" (get . "runbook_url")) }}
{{- $_ := set . "runbook_url" (print (get $settings "runbook-url" | trimSuffix "/") "/" (base .runbook_url)) }}
{{- end }}
{{- end }}
{{- end }}
{{- $_ := set $group "rules" $kept }}
{{- end }}
{{- if eq $kind "PodMonitor" }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "gpu-ledger.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpu-ledger.selectedBy" (dict "root" . "given" .Values.rules.labels "selector" "ruleSelector") | nindent 4 }}
{{- else }}
apiVersion: monitoring.googleapis.com/v1
kind: ClusterRules
metadata:
  name: {{ include "gpu-ledger.name" . }}
  labels: {{- include "gpu-ledger.selector" . | nindent 4 }}
{{- end }}
  {{- with include "gpu-ledger.rulesWarning" . }}
  annotations:
    gpu-ledger/warning: {{ quote . }}
  {{- end }}
spec:
  groups: {{- toYaml $groups | nindent 4 }}
{{- end }}
