{{- $labels := merge (include "fanwire.labels" . | fromYaml) (.Values.monitoring.labels | default dict) }}
{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "fanwire.name" . }}
  labels:
    {{- toYaml $labels | nindent 4 }}
spec:
  # The alerts and the dashboard go by a job named fanwire.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "fanwire.selector" . | nindent 6 }}
      app.kubernetes.io/component: metrics
  endpoints:
    - { port: metrics, path: /metrics, interval: {{ .Values.monitoring.interval }} }
{{- end }}
{{- with .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "fanwire.name" $ }}
  labels:
    {{- toYaml $labels | nindent 4 }}
spec:
  {{- nindent 2 . }}
{{- end }}
{{- with .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "fanwire.name" $ }}-dashboard
  labels:
    {{- include "fanwire.labels" $ | nindent 4 }}
    grafana_dashboard: "1"
data:
  fanwire.json: {{ toJson . }}
{{- end }}
