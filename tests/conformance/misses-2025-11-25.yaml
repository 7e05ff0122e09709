# docs/conformance.md has the reason for each.
server:
  - completion-complete
  - tools-call-mixed-content
  - tools-call-with-progress
  - resources-read-text
  - resources-read-binary
  - resources-templates-read
  - prompts-get-embedded-resource
  - prompts-get-with-image
  - logging-set-level
  - tools-call-with-logging
  - tools-call-sampling
  - tools-call-elicitation
  - elicitation-sep1034-defaults
  - elicitation-sep1330-enums
  - resources-subscribe
  - resources-unsubscribe
  - server-sse-multiple-streams
client:
  - auth/basic-cimd
  - elicitation-sep1034-client-defaults
