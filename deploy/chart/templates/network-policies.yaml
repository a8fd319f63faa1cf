{{- if .Values.networkPolicy.enabled }}
{{- $peers := .Values.networkPolicy }}
{{- range $role, $_ := include "fanwire.roles" . | fromYaml }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "fanwire.name" $ }}-{{ $role }}
  labels:
    {{- include "fanwire.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "fanwire.selector" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $role }}
  policyTypes: [Ingress]
  {{- /* An empty `from` admits everyone, so an empty list gets no rule at all. */}}
  ingress:
    {{- if eq $role "edge" }}
    - ports: [{ port: api }]
    {{- else if eq $role "coordinator" }}
    - ports: [{ port: api }]
      from:
        - podSelector:
            matchLabels:
              {{- include "fanwire.selector" $ | nindent 14 }}
        {{- with $peers.operators }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    {{- else if $peers.publishers }}
    - ports:
        - port: api
        {{- range $.Values.ingest.tcpPorts }}
        - port: {{ . }}
        {{- end }}
      from: {{ toJson $peers.publishers }}
    {{- end }}
    {{- with $peers.scrapers }}
    - ports: [{ port: metrics }]
      from: {{ toJson . }}
    {{- end }}
{{- end }}
{{- end }}
