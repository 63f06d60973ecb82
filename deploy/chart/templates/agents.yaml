{{- $agents := .Values.agents }}
{{- $nvidia := $agents.nvidia }}
{{- $online := include "gpu-ledger.online" . }}
{{- $runtime := $nvidia.runtimeClassName }}
{{- if eq $runtime "auto" }}
{{- $group := semverCompare ">=1.20.0-0" .Capabilities.KubeVersion.Version | ternary "node.k8s.io/v1" "node.k8s.io/v1beta1" }}
{{- $runtime = or (lookup $group "RuntimeClass" "" "nvidia") (not $online) | empty | ternary "" "nvidia" }}
{{- end }}

{{- /* An agent runs on nodes that match at least one of its label requirements, or on every node if it has none. */}}
{{- $where := dict "nvidia" $nvidia.nodeLabels "other" $agents.other.nodeLabels }}
{{- if $agents.everyNode }}
{{- $where = dict "nvidia" list "other" list }}
{{- if and $runtime $online }}
{{- $hosts := include "gpu-ledger.nvidiaHosts" . | splitList " " | compact }}
{{- $named := dict "key" "kubernetes.io/hostname" "operator" "In" "values" $hosts }}
{{- $_ := set $where "nvidia" (empty $hosts | ternary $nvidia.nodeLabels (append $nvidia.nodeLabels $named)) }}
{{- end }}
{{- end }}
{{- $kinds := list }}
{{- range list "nvidia" "other" }}
{{- if and $agents.enabled (get $agents .).enabled (or (not $kinds) $where.nvidia) }}{{ $kinds = append $kinds . }}{{ end }}
{{- end }}

{{- $namespace := dig "metadata" "labels" dict (lookup "v1" "Namespace" "" .Release.Namespace) }}
{{- $level := get $namespace "pod-security.kubernetes.io/enforce" | default "privileged" }}
{{- if and $kinds (ne $level "privileged") }}
{{- fail (printf "The namespace %s enforces the Pod Security level %s, which would reject the agent pods. Run `kubectl label --overwrite namespace %s pod-security.kubernetes.io/enforce=privileged`, or install without agents by adding --set agents.enabled=false." .Release.Namespace $level .Release.Namespace) }}
{{- end }}
{{- if and $nvidia.libraryDir (not $nvidia.privileged) }}
{{- fail "agents.nvidia.libraryDir needs agents.nvidia.privileged=true. Without it, the nvml container cannot open the NVIDIA device files." }}
{{- end }}

{{- if and (has "nvidia" $kinds) $nvidia.deviceClassName }}
{{- if and $online (ne (get $namespace "resource.kubernetes.io/admin-access") "true") }}
{{- fail (printf "agents.nvidia.deviceClassName needs a namespace that allows DRA admin access. Create the namespace %s, label it resource.kubernetes.io/admin-access=true, and run Helm again." .Release.Namespace) }}
{{- end }}
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: {{ include "gpu-ledger.name" . }}-monitor
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpu-ledger.selector" . | nindent 4 }}
spec:
  spec:
    devices:
      requests:
        # Gives access to every GPU for monitoring, without reserving any.
        - name: gpus
          exactly: {deviceClassName: {{ quote $nvidia.deviceClassName }}, allocationMode: All, adminAccess: true}
{{- end }}

{{- range $kind := $kinds }}
{{- $own := get $agents $kind }}
{{- $pod := dict "root" $ "role" "node" "component" (print "node-" $kind) "values" $agents }}
{{- /* The container runtime's default AppArmor profile blocks reading privileged pods' open files, even with these capabilities. */}}
{{- $unconfined := has "SYS_PTRACE" $own.capabilities }}
{{- $asField := semverCompare ">=1.30.0-0" $.Capabilities.KubeVersion.Version }}
{{- if and $unconfined (not $asField) }}
{{- $_ := set $pod "annotations" (dict "container.apparmor.security.beta.kubernetes.io/node" "unconfined") }}
{{- end }}
{{- $labels := printf "%s\napp.kubernetes.io/component: %s" (include "gpu-ledger.selector" $) $pod.component }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "gpu-ledger.name" $ }}-{{ $pod.component }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- $labels | nindent 4 }}
spec:
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  updateStrategy:
    rollingUpdate:
      # The agent pod is not Ready on a node with a broken driver. That must not block the update of other nodes.
      maxUnavailable: 25%
  template:
    {{- include "gpu-ledger.pod" $pod | nindent 4 }}
      hostPID: {{ $agents.hostPID }}
      {{- if and (eq $kind "nvidia") $runtime }}
      runtimeClassName: {{ quote $runtime }}
      {{- end }}
      {{- $excluded := eq $kind (first $kinds) | ternary list $where.nvidia }}
      {{- if or (get $where $kind) $excluded }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              {{- range get $where $kind | default (list dict) }}
              - matchExpressions:
                  {{- with . }}
                  - {{ toJson . }}
                  {{- end }}
                  {{- range $excluded }}
                  - {{ merge (dict "operator" (eq .operator "In" | ternary "NotIn" "DoesNotExist")) . | toJson }}
                  {{- end }}
              {{- end }}
      {{- end }}
      {{- if and (eq $kind "nvidia") $own.deviceClassName }}
      resourceClaims:
        - {name: gpus, resourceClaimTemplateName: {{ include "gpu-ledger.name" $ }}-monitor}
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
            {{- if and $unconfined $asField }}
            appArmorProfile: {type: Unconfined}
            {{- end }}
        {{- if eq $kind "nvidia" }}
        # NVML has its own container, because NVIDIA's runtime cannot start this container while the driver is broken.
        - name: nvml
          {{- include "gpu-ledger.image" $ | nindent 10 }}
          command:
            - gpu-ledger-nvml
            - /run/gpu-ledger/nvml.sock
            {{- if $own.libraryDir }}
            # Name the file instead of setting a search path, because the host directory may also contain the host's libc.
            - /usr/local/nvidia/lib64/libnvidia-ml.so.1
            {{- end }}
          env:
            {{- if not $own.libraryDir }}
            # Gives access to every GPU for monitoring, without reserving any.
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
            {{- end }}
            {{- if $own.mig }}
            - {name: NVIDIA_MIG_MONITOR_DEVICES, value: all}
            {{- end }}
          {{- $claims := $own.deviceClassName | empty | ternary dict (dict "claims" (list (dict "name" "gpus"))) }}
          resources: {{- toYaml (merge $claims $own.resources) | nindent 12 }}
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
        {{- include "gpu-ledger.volumes" $pod | nindent 8 }}
        # Mount the directory and not the socket, because the kubelet replaces the socket when it restarts.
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
