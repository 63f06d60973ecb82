{{- $agents := .Values.agents }}
{{- $nvidia := $agents.nvidia }}
{{- $kinds := list }}
{{- range list "nvidia" "other" }}
{{- if and $agents.enabled (get $agents .).enabled (not (and $kinds $agents.everyNode)) }}{{ $kinds = append $kinds . }}{{ end }}
{{- end }}

{{- $level := dig "metadata" "labels" "pod-security.kubernetes.io/enforce" "privileged" (lookup "v1" "Namespace" "" .Release.Namespace) }}
{{- if and $kinds (ne $level "privileged") }}
{{- fail (printf "The namespace %s enforces the Pod Security level %s, where no agent would be created. Label it pod-security.kubernetes.io/enforce=privileged, or use the profile cluster-only." .Release.Namespace $level) }}
{{- end }}
{{- if and $nvidia.libraryDir (not $nvidia.privileged) }}
{{- fail "agents.nvidia.libraryDir needs agents.nvidia.privileged, or the driver's devices cannot be opened." }}
{{- end }}
{{- $runtime := $nvidia.runtimeClassName }}
{{- if eq $runtime "auto" }}
{{- $group := semverCompare ">=1.20.0-0" .Capabilities.KubeVersion.Version | ternary "node.k8s.io/v1" "node.k8s.io/v1beta1" }}
{{- $runtime = or (lookup $group "RuntimeClass" "" "nvidia") (not (include "gpu-ledger.online" .)) | empty | ternary "" "nvidia" }}
{{- end }}

{{- range $kind := $kinds }}
{{- $own := get $agents $kind }}
{{- $pod := dict "root" $ "role" "node" "component" (print "node-" $kind) "values" $agents }}
{{- $labels := printf "%s\napp.kubernetes.io/component: %s" (include "gpu-ledger.selector" $) $pod.component }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "gpu-ledger.name" $ }}-{{ $pod.component }}
  namespace: {{ $.Release.Namespace }}
  labels: {{- $labels | nindent 4 }}
spec:
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  updateStrategy:
    rollingUpdate:
      # A node with a broken driver keeps its pod unready, and must not stop the others' update.
      maxUnavailable: 25%
  template:
    {{- include "gpu-ledger.pod" $pod | nindent 4 }}
      hostPID: {{ $agents.hostPID }}
      {{- if and (eq $kind "nvidia") $runtime }}
      runtimeClassName: {{ quote $runtime }}
      {{- end }}
      {{- if not $agents.everyNode }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              {{- range $own.nodeLabels }}
              - matchExpressions:
                  - {{ toJson . }}
                  {{- range eq $kind (first $kinds) | ternary list $nvidia.nodeLabels }}
                  - {{ merge (dict "operator" (eq .operator "In" | ternary "NotIn" "DoesNotExist")) . | toJson }}
                  {{- end }}
              {{- end }}
      {{- end }}
      containers:
        - {{ include "gpu-ledger.exporter" $pod | indent 10 | trim }}
            - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
            - {name: state, mountPath: /var/lib/gpu-ledger}
            {{- if eq $kind "nvidia" }}
            - {name: nvml, mountPath: /run/gpu-ledger}
            {{- end }}
          securityContext:
            {{- $privileged := and (eq $kind "other") $own.privileged }}
            {{- include "gpu-ledger.securityContext" (dict "root" true "privileged" $privileged "capabilities" $own.capabilities) | nindent 12 }}
        {{- if eq $kind "nvidia" }}
        # Apart from the agent, because NVIDIA's runtime cannot start this while the driver is broken.
        - name: nvml
          {{- include "gpu-ledger.image" $ | nindent 10 }}
          command: [gpu-ledger-nvml, /run/gpu-ledger/nvml.sock]
          env:
            {{- if $own.libraryDir }}
            - {name: LD_LIBRARY_PATH, value: /usr/local/nvidia/lib64}
            {{- else }}
            # Every card, for monitoring only, without reserving one.
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
            {{- end }}
            {{- if $own.mig }}
            - {name: NVIDIA_MIG_MONITOR_DEVICES, value: all}
            {{- end }}
          resources: {{- toYaml $own.resources | nindent 12 }}
          volumeMounts:
            - {name: nvml, mountPath: /run/gpu-ledger}
            {{- if $own.libraryDir }}
            - {name: driver, mountPath: /usr/local/nvidia/lib64, readOnly: true, mountPropagation: HostToContainer}
            {{- end }}
          securityContext:
            {{- $added := $own.mig | ternary (list "SYS_ADMIN") list }}
            {{- include "gpu-ledger.securityContext" (dict "root" (or $own.mig $own.privileged) "privileged" $own.privileged "capabilities" $added) | nindent 12 }}
        {{- end }}
      volumes:
        {{- include "gpu-ledger.volumes" $ | nindent 8 }}
        # The folder and not the socket, which the kubelet replaces when it restarts.
        - {name: pod-resources, hostPath: {path: {{ printf "%s/pod-resources" (trimSuffix "/" $agents.kubeletDir) | quote }}}}
        {{- if $agents.stateDir }}
        - {name: state, hostPath: {path: {{ quote $agents.stateDir }}, type: DirectoryOrCreate}}
        {{- else }}
        - {name: state, emptyDir: {}}
        {{- end }}
        {{- if eq $kind "nvidia" }}
        - {name: nvml, emptyDir: {}}
        {{- with $own.libraryDir }}
        - {name: driver, hostPath: {path: {{ quote . }}}}
        {{- end }}
        {{- end }}
{{- end }}
