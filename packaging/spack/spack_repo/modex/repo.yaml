repo:
  namespace: modex
  api: v2.0
