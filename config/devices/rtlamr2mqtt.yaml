about: A utility meter heard by rtlamr2mqtt. The unit is whatever its owner scaled it to
topic_example: rtlamr/10000001/state
meter:
  - pattern: '(?P<base>.+)/(?P<id>[^/]+)/state|.+'
    detect: 'rtlamr/[^/]+/state'
    requires: [energy]
    source:
      topic: "{topic}"
      energy: {field: reading}
      time: {field: lastseen}
      availability: {topic: "{base}/status"}
