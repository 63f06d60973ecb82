apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "gpu-ledger.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "gpu-ledger.selector" . | nindent 4 }}
data:
  {{- range $component, $role := dict "cluster" "cluster" "node-nvidia" "node" "node-other" "node" }}
  {{ $component }}.yaml: |
    {{- include "gpu-ledger.settings" (dict "root" $ "role" $role "component" $component) | nindent 4 }}
  {{- end }}
