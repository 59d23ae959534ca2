{{- if not .Values.tenants }}{{ fail "set tenants; `accelctl token` makes a token and its hash" }}{{ end }}
{{- $tls := dict "certificate" "tls.crt" "key" "tls.key" "peer_ca" "ca.crt" }}
{{- if .Values.tls.clientCertificates }}{{ $_ := set $tls "client_ca" "ca.crt" }}{{ end }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}-config
  labels: {{- include "acceld.labels" . | nindent 4 }}
data:
  acceld.yaml: {{ merge (dict "tenants" .Values.tenants "tls" $tls) .Values.config | toYaml | b64enc }}
{{- if not .Values.tls.secretName }}
{{- $advice := "set tls.secretName, or tls.certificate, tls.key and tls.ca" }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}-tls
  labels: {{- include "acceld.labels" . | nindent 4 }}
type: kubernetes.io/tls
data:
  tls.crt: {{ required $advice .Values.tls.certificate | b64enc }}
  tls.key: {{ required $advice .Values.tls.key | b64enc }}
  ca.crt: {{ required $advice .Values.tls.ca | b64enc }}
{{- end }}
