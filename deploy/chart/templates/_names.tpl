{{/* Starts every name, and leaves room in 63 characters for "-coordinator-peers". */}}
{{- define "fanwire.name" -}}
{{- $name := contains "fanwire" .Release.Name | ternary .Release.Name (print .Release.Name "-fanwire") -}}
{{- $name | trunc 45 | trimSuffix "-" -}}
{{- end }}

{{- define "fanwire.selector" -}}
app.kubernetes.io/name: fanwire
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "fanwire.labels" -}}
{{ include "fanwire.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version | replace "+" "_" }}
{{- end }}

{{/* Each role and its port, for `fromYaml`. */}}
{{- define "fanwire.roles" -}}
edge: 8080
ingest: 8081
coordinator: 8082
{{- end }}
