apiVersion: a.b/v1
kind: K
metadata: {name: a}
spec:
  a: &a {b: [0644, yes, ~, 1e3, "\u00e9", 'x']}
  <<: *a
  c: |-
    text
  d: !!binary YQ==
  ? e
  : >+
    f
---
{"apiVersion": "v1", "kind": "List", "items": []}
