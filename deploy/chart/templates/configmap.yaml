apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "fanwire.name" . }}
  labels:
    {{- include "fanwire.labels" . | nindent 4 }}
data:
  fanwire.toml: |
    {{- $config := include "fanwire.config" . | fromJson }}
    {{- include "fanwire.toml" (dict "table" $config "prefix" "") | trim | nindent 4 }}
