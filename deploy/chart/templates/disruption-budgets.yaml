{{- range $role, $_ := include "fanwire.roles" . | fromYaml }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "fanwire.name" $ }}-{{ $role }}
  labels:
    {{- include "fanwire.labels" $ | nindent 4 }}
spec:
  maxUnavailable: {{ (get $.Values $role).maxUnavailable }}
  # Or pods that wait for Kafka would keep a node from being drained.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "fanwire.selector" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $role }}
{{- end }}
