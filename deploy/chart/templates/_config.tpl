{{/* `config` with the keys that the chart sets, for `fromJson`. */}}
{{- define "fanwire.config" -}}
{{- $own := dict "include" (list "/etc/fanwire/teams/*/*.toml") "metrics" (dict "listen" "0.0.0.0:9090") -}}
{{- range $role, $port := include "fanwire.roles" . | fromYaml -}}
  {{- $_ := set $own $role (dict "listen" (print "0.0.0.0:" $port)) -}}
{{- end -}}
{{- $peers := printf "%s-coordinator-peers.%s.svc:8082" (include "fanwire.name" .) .Release.Namespace -}}
{{- $_ := set $own.coordinator "peers" (list $peers) -}}
{{- $_ := set $own.edge "drain" (print .Values.edge.drainSeconds "s") -}}
{{- mergeOverwrite (deepCopy .Values.config) $own | toJson -}}
{{- end }}

{{/* A table as TOML, a dotted key a line. Helm's toToml would write the number 2 as 2.0. */}}
{{- define "fanwire.toml" -}}
{{- range $name, $value := .table -}}
  {{- $key := print $.prefix (include "fanwire.tomlKey" $name) -}}
  {{- if and (kindIs "map" $value) $value -}}
    {{- include "fanwire.toml" (dict "table" $value "prefix" (print $key ".")) -}}
  {{- else if not (kindIs "invalid" $value) -}}
    {{- printf "%s = %s\n" $key (include "fanwire.tomlValue" $value) -}}
  {{- end -}}
{{- end -}}
{{- end }}

{{- define "fanwire.tomlKey" -}}
{{- regexMatch "^[A-Za-z0-9_-]+$" . | ternary . (toRawJson .) -}}
{{- end }}

{{/* JSON's strings, numbers and booleans are also TOML's. */}}
{{- define "fanwire.tomlValue" -}}
{{- $items := list -}}
{{- if kindIs "map" . -}}
  {{- range $name, $value := . -}}
    {{- $items = append $items (print (include "fanwire.tomlKey" $name) " = " (include "fanwire.tomlValue" $value)) -}}
  {{- end -}}
  {{- printf "{%s}" (join ", " $items) -}}
{{- else if kindIs "slice" . -}}
  {{- range . -}}
    {{- $items = append $items (include "fanwire.tomlValue" .) -}}
  {{- end -}}
  {{- printf "[%s]" (join ", " $items) -}}
{{- else -}}
  {{- toRawJson . -}}
{{- end -}}
{{- end }}
