apiVersion: 1
datasources:
  - name: Tempo
    type: tempo
    uid: murmur-capsule-tempo
    access: proxy
    url: http://tempo:3200
    isDefault: true
