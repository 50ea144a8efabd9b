{{- $commands := dict
  "placer" (list "serve" "placer" "--metrics=0.0.0.0:28090")
  "qos" (list "serve" "qos" "--metrics=0.0.0.0:28090")
  "web" (list "web" "--listen=0.0.0.0:28090")
  "kube" (list "kube" "--probes=0.0.0.0:28090" "--template=/etc/rackfit-template/pod.yaml"
    (print "--namespace=" .Values.kube.namespace)) }}
{{- $shared := dict
  "RACKFIT_BOOTSTRAP" (required "Set bootstrap to Kafka's address." .Values.bootstrap)
  "RACKFIT_POOL" .Values.pool
  "HOME" "/tmp" }}
{{- range $role, $command := $commands }}
{{- $part := index $.Values $role }}
{{- if $part.enabled }}
{{- $name := printf "%s-%s" $.Release.Name $role }}
{{- $labels := dict
  "app.kubernetes.io/name" "rackfit"
  "app.kubernetes.io/instance" $.Release.Name
  "app.kubernetes.io/component" $role }}
{{- $isKube := eq $role "kube" }}
{{- if $part.cluster }}{{ $command = append $command (print "--cluster=" $part.cluster) }}{{ end }}
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: {{ $name }}, namespace: {{ $.Release.Namespace }}, labels: {{ toJson $labels }} }
spec:
  replicas: {{ $part.replicas }}
  selector: { matchLabels: {{ toJson $labels }} }
  strategy: { rollingUpdate: { maxUnavailable: 0, maxSurge: 1 } }
  template:
    metadata:
      labels: {{ toJson $labels }}
      {{- if $isKube }}
      annotations: { rackfit/template: {{ toJson $part.template | sha256sum | quote }} }
      {{- end }}
    spec:
      {{- if $isKube }}
      serviceAccountName: {{ $name }}
      {{- end }}
      automountServiceAccountToken: {{ $isKube }}
      # A Service named rackfit-... would otherwise set variables that are taken for flags.
      enableServiceLinks: false
      imagePullSecrets: {{ toJson $.Values.imagePullSecrets }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: { matchLabels: {{ toJson $labels }} }
      containers:
        - name: {{ $role }}
          image: {{ required "Set image to one built from the Dockerfile." $.Values.image | quote }}
          args: {{ concat $command $part.args | toJson }}
          env:
            {{- range $key, $value := mergeOverwrite (dict) $shared $.Values.env $part.env }}
            - { name: {{ quote $key }}, value: {{ quote $value }} }
            {{- end }}
          {{- with $part.secret }}
          envFrom: [{ secretRef: { name: {{ quote . }} } }]
          {{- end }}
          ports: [{ name: http, containerPort: 28090 }]
          {{- /* The page answers only to the names that it is allowed, and this is always one. */}}
          {{- $probe := dict "port" "http" "httpHeaders" (list (dict "name" "Host" "value" "localhost")) }}
          startupProbe:
            httpGet: {{ merge (dict "path" "/healthz") $probe | toJson }}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {{ merge (dict "path" "/healthz") $probe | toJson }}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {{ merge (dict "path" (eq $role "web" | ternary "/healthz" "/readyz")) $probe | toJson }}
            timeoutSeconds: 10
          resources: {{ toJson $part.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: tmp, mountPath: /tmp }
            {{- if $part.files }}
            - { name: files, mountPath: /etc/rackfit, readOnly: true }
            {{- end }}
            {{- if $isKube }}
            - { name: template, mountPath: /etc/rackfit-template, readOnly: true }
            {{- end }}
      volumes:
        - { name: tmp, emptyDir: {} }
        {{- with $part.files }}
        - { name: files, secret: { secretName: {{ quote . }} } }
        {{- end }}
        {{- if $isKube }}
        - { name: template, configMap: { name: {{ $name }} } }
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: { name: {{ $name }}, namespace: {{ $.Release.Namespace }} }
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector: { matchLabels: {{ toJson $labels }} }
{{- if eq $role "web" }}
---
apiVersion: v1
kind: Service
metadata: { name: {{ $name }}, namespace: {{ $.Release.Namespace }} }
spec:
  selector: {{ toJson $labels }}
  ports: [{ name: http, port: 80, targetPort: http }]
{{- end }}
{{- end }}
{{- end }}
