{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "acceld.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "acceld.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: 7420}]
      from:
        - podSelector:
            matchLabels: {{- include "acceld.selector" . | nindent 14 }}
        {{- range .Values.networkPolicy.clients }}
        - {{ toJson . }}
        {{- end }}
    {{- with .Values.networkPolicy.monitors }}
    - ports: [{port: 9420}]
      from: {{ toJson . }}
    {{- end }}
  {{- if .Values.peers }}
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - ports: [{port: 7420}]
      to:
        - podSelector:
            matchLabels: {{- include "acceld.selector" . | nindent 14 }}
  {{- end }}
{{- end }}
