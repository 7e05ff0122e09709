{{- $embedded := .Values.embedded }}
{{- $drain := .Values.drain }}
{{- range include "dispatchd.groups" . | fromJsonArray }}
{{- $selector := include "dispatchd.selector" (list $ .component) }}
{{- $isControl := has "control" .roles }}
{{- $sandbox := ternary $.Values.sandbox dict (has "worker" .roles) }}
{{- $grpcFiles := ternary "dispatchd.grpcServerFiles" "dispatchd.grpcClientFiles" $isControl }}
{{- $certificates := print (include "dispatchd.backendFiles" $) (include $grpcFiles $) | fromYamlArray }}
{{- $env := print (include "dispatchd.env" (list $ .roles)) (include "dispatchd.certificatesEnv" $certificates) }}
{{- include "dispatchd.checkExtraEnv" (list $ . $env) }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .name }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- include "dispatchd.labels" $ | nindent 4 }}
spec:
  {{- if not .autoscaling.enabled }}
  replicas: {{ int .replicas }}
  {{- end }}
  strategy:
    {{- if $embedded.enabled }}
    type: Recreate
    {{- else }}
    type: RollingUpdate
    rollingUpdate: { maxUnavailable: 0, maxSurge: 25% }
    {{- end }}
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "dispatchd.podLabels" (list $ .component) | nindent 8 }}
        {{- range prepend .roles "node" }}
        dispatchd/{{ . }}: "true"
        {{- end }}
      {{- with $.Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "dispatchd.podSettings" (list $ 65532) | nindent 6 }}
      {{- if $sandbox.userNamespaces }}
      hostUsers: false
      {{- end }}
      {{- with $sandbox.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      serviceAccountName: {{ include "dispatchd.fullname" $ }}
      {{- /* A node has exited 15 s after its drain. The other 5 s are slack. */}}
      terminationGracePeriodSeconds: {{ add $drain.delaySeconds $drain.timeoutSeconds 20 }}
      {{- with $.Values.spread.topologyKeys }}
      topologySpreadConstraints:
        {{- range . }}
        - topologyKey: {{ quote . }}
          maxSkew: 1
          whenUnsatisfiable: {{ $.Values.spread.whenUnsatisfiable }}
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {{- $selector | nindent 14 }}
        {{- end }}
      {{- end }}
      {{- with include "dispatchd.workspaceContainers" $ }}
      initContainers: {{- trim . | nindent 8 }}
      {{- end }}
      containers:
        - name: dispatchd
          image: {{ include "dispatchd.image" $ | quote }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          args:
            - {{ printf "--workspace=%s" (include "dispatchd.workspaceFolder" $) | quote }}
            {{- if $embedded.enabled }}
            - --data-dir=/var/lib/dispatchd/data
            {{- end }}
            - serve
            - --roles={{ join "," .roles }}
            - --listen=0.0.0.0:8080
            - --start-timeout={{ int $.Values.startTimeoutSeconds }}s
            - --drain-delay={{ int $drain.delaySeconds }}s
            - --drain-timeout={{ int $drain.timeoutSeconds }}s
            {{- if $isControl }}
            - --grpc-listen=0.0.0.0:50051
            {{- if $.Values.grpc.tlsSecret }}
            - --grpc-tls-cert=/etc/dispatchd/grpc/tls.crt
            - --grpc-tls-key=/etc/dispatchd/grpc/tls.key
            {{- end }}
            {{- if $.Values.grpc.clientSecret }}
            - --grpc-client-ca=/etc/dispatchd/grpc/ca.crt
            {{- end }}
            {{- end }}
          env:
            {{- trim $env | nindent 12 }}
            {{- with .extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- with .extraEnvFrom }}
          envFrom: {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - { name: http, containerPort: 8080 }
            {{- if $isControl }}
            - { name: grpc, containerPort: 50051 }
            {{- end }}
          {{- /* It outlasts the start timeout by five minutes, for migrations, and so that the node says what it waited for. */}}
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: {{ div (add $.Values.startTimeoutSeconds 300) 2 }}
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 4
            failureThreshold: 3
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            {{- include "dispatchd.containerSecurity" $ | nindent 12 }}
            {{- if or $sandbox.userNamespaces $sandbox.runtimeClassName }}
            seccompProfile: {{ toJson $sandbox.seccompProfile }}
            {{- end }}
            {{- if $sandbox.userNamespaces }}
            appArmorProfile: {{ toJson $sandbox.appArmorProfile }}
            {{- /* The kernel mounts no new /proc while parts of the old one are covered. */}}
            procMount: Unmasked
            {{- end }}
          resources: {{- toYaml .resources | nindent 12 }}
          volumeMounts:
            - { name: workspace, mountPath: /workspace, readOnly: true }
            - { name: tmp, mountPath: /tmp }
            {{- if $embedded.enabled }}
            - { name: data, mountPath: /var/lib/dispatchd }
            {{- end }}
            {{- if $certificates }}
            - { name: certificates, mountPath: /etc/dispatchd, readOnly: true }
            {{- end }}
            {{- with .extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        {{- include "dispatchd.workspaceVolumes" $ | nindent 8 }}
        - { name: tmp, emptyDir: {} }
        {{- if $embedded.enabled }}
        - name: data
          persistentVolumeClaim:
            claimName: {{ $embedded.existingClaim | default (printf "%s-data" (include "dispatchd.fullname" $)) | quote }}
        {{- end }}
        {{- with $certificates }}
        {{- include "dispatchd.certificatesVolume" . | nindent 8 }}
        {{- end }}
        {{- with .extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
