{{- $pod := dict "root" . "role" "cluster" "component" "cluster" "values" .Values.cluster }}
{{- $labels := printf "%s\napp.kubernetes.io/component: cluster" (include "gpu-ledger.selector" .) -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "gpu-ledger.name" . }}-cluster
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- $labels | nindent 4 }}
spec:
  replicas: {{ .Values.cluster.replicas }}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    {{- include "gpu-ledger.pod" $pod | nindent 4 }}
      {{- if gt (int .Values.cluster.replicas) 1 }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- $labels | nindent 20 }}
      {{- end }}
      containers:
        - {{ include "gpu-ledger.exporter" $pod | indent 10 | trim }}
          securityContext: {{- include "gpu-ledger.securityContext" dict | nindent 12 }}
      volumes: {{- include "gpu-ledger.volumes" $pod | nindent 8 }}
{{- if .Values.cluster.disruptionBudget }}
---
apiVersion: {{ semverCompare ">=1.21.0-0" .Capabilities.KubeVersion.Version | ternary "policy/v1" "policy/v1beta1" }}
kind: PodDisruptionBudget
metadata:
  name: {{ include "gpu-ledger.name" . }}-cluster
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- $labels | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- $labels | nindent 6 }}
{{- end }}
