{{- with .Values.dashboards }}
{{- range $path, $_ := .enabled | ternary ($.Files.Glob "files/dashboards/*.json") dict }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "gpu-ledger.name" $ }}-dashboard-{{ base $path | trimSuffix ".json" }}
  namespace: {{ $.Values.dashboards.namespace | default $.Release.Namespace | quote }}
  labels: {{- merge (include "gpu-ledger.selector" $ | fromYaml) $.Values.dashboards.labels | toYaml | nindent 4 }}
  {{- with $.Values.dashboards.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  gpu-ledger-{{ base $path }}: {{ $.Files.Get $path | toJson }}
{{- end }}
{{- end }}
