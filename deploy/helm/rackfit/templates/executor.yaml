{{- with .Values.kube }}
{{- if .enabled }}
{{- $name := printf "%s-kube" $.Release.Name }}
{{- $clusterWide := printf "%s-%s" $.Release.Namespace $name }}
{{- $subjects := list (dict "kind" "ServiceAccount" "name" $name "namespace" $.Release.Namespace) }}
{{- if .createNamespace }}
---
apiVersion: v1
kind: Namespace
metadata:
  name: {{ .namespace }}
  # So that whoever takes the executor's account still cannot make a privileged pod.
  labels: { pod-security.kubernetes.io/enforce: baseline }
  annotations: { helm.sh/resource-policy: keep }
{{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata: { name: {{ $name }}, namespace: {{ $.Release.Namespace }} }
---
apiVersion: v1
kind: ConfigMap
metadata: { name: {{ $name }}, namespace: {{ $.Release.Namespace }} }
data:
  pod.yaml: {{ toYaml .template | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: { name: {{ $clusterWide }} }
rules:
  - { apiGroups: [""], resources: [nodes, pods], verbs: [list, watch] }
  {{- if not .cluster }}
  - { apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get] }
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: { name: {{ $clusterWide }} }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $clusterWide }} }
subjects: {{ toJson $subjects }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: { name: {{ $name }}, namespace: {{ .namespace }} }
rules:
  - { apiGroups: [""], resources: [pods], verbs: [create, get, patch, delete] }
  - { apiGroups: [""], resources: [pods/log], verbs: [get] }
  - { apiGroups: [""], resources: [services], verbs: [create, delete] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: { name: {{ $name }}, namespace: {{ .namespace }} }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }} }
subjects: {{ toJson $subjects }}
{{- end }}
{{- end }}
