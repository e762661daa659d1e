# An example for aclEnable=true. The broker reads $ROCKETMQ_HOME/conf/plain_acl.yml, and reads it
# again when it changes. Choose secrets of your own, and let only the broker's user read the file.

# From these addresses, anybody may do anything.
globalWhiteRemoteAddresses:
#  - 10.0.3.*

accounts:
  - accessKey: payments
    secretKey: change-this-secret
    # PUB, SUB, PUB|SUB or DENY
    defaultTopicPerm: DENY
    defaultGroupPerm: DENY
    topicPerms:
      - Payments=PUB|SUB
      - Rates=SUB
    groupPerms:
      - payments=SUB

  - accessKey: operator
    secretKey: change-this-too
    admin: true
