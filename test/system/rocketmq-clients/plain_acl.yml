accounts:
  - accessKey: operator
    secretKey: operator-secret
    admin: true
  - accessKey: writer-key
    secretKey: writer-secret
    admin: false
    defaultTopicPerm: DENY
    defaultGroupPerm: SUB
    topicPerms:
      - java4-access=PUB
      - java5-access=PUB
      - go-access=PUB
  - accessKey: reader-key
    secretKey: reader-secret
    admin: false
    defaultTopicPerm: SUB
    defaultGroupPerm: SUB
    groupPerms:
      - forbidden=DENY
