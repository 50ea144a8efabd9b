asyncapi: 3.0.0
info:
  title: rackfit
  version: 0.1.0
  description: >
    The public topics, as a client sees them. Each has one partition. Read with read_committed.
    The prefix `rackfit` can be changed. A payload's title is the full name of its protobuf message.
defaultContentType: application/x-protobuf

channels:
  requests:
    address: rackfit.{pool}.requests
    parameters: &pool
      pool: {default: default}
    messages:
      submit: {$ref: "#/components/messages/submit"}
      taskEvent: {$ref: "#/components/messages/taskEvent"}
  replies:
    address: rackfit.{pool}.replies
    parameters: *pool
    messages:
      reply: {$ref: "#/components/messages/reply"}
  nodes:
    address: rackfit.{pool}.nodes
    parameters: *pool
    bindings: &compacted
      kafka: {topicConfiguration: {cleanup.policy: [compact]}}
    messages:
      node:
        summary: The key is the node's name, and a tombstone removes it.
        payload: {title: scheduler.Node, type: string, format: binary}
  nodeControls:
    address: rackfit.{pool}.node-controls
    parameters: *pool
    bindings: *compacted
    messages:
      control:
        summary: The key is the node's name, and a tombstone ends a cordon.
        payload: {title: rackfit.v1.NodeControl, type: string, format: binary}
  reservations:
    address: rackfit.{pool}.reservations
    parameters: *pool
    messages:
      change:
        summary: reservation or removeReservation. One that is refused is a dead letter.
        payload: {title: rackfit.v1.Event, type: string, format: binary}
  journal:
    address: rackfit.{pool}.journal
    parameters: *pool
    messages:
      event:
        summary: Each input, in the order and at the time that it was decided; and snapshots.
        payload: {title: rackfit.v1.Event, type: string, format: binary}
  outputRequests:
    address: rackfit.{pool}.output-requests
    parameters: *pool
    messages:
      request:
        summary: The key is the name of the member's node.
        headers: {$ref: "#/components/schemas/echoed"}
        payload: {title: rackfit.v1.OutputRequest, type: string, format: binary}
  output:
    address: rackfit.{pool}.output
    parameters: *pool
    messages:
      part:
        summary: Compressed with zlib, and encrypted with HPKE to the request's key.
        headers: {$ref: "#/components/schemas/echoed"}
        payload: {title: rackfit.v1.OutputPart, type: string, format: binary}
  history:
    address: rackfit.history
    messages:
      attempt:
        summary: The key is the JSON list of its pool, user, account, QoS, task and array.
        payload: {title: scheduler.Attempt, type: string, format: binary}
  deadLetters:
    address: rackfit.{pool}.dead-letters
    parameters: *pool
    messages:
      letter: {$ref: "#/components/messages/letter"}
  qosChanges:
    address: rackfit.qos-changes
    messages:
      change:
        summary: addQos, modifyQos, deleteQos, account or removeAccount.
        headers: {$ref: "#/components/schemas/asking"}
        payload: {title: rackfit.v1.Event, type: string, format: binary}
  qosResults:
    address: rackfit.qos-results
    messages:
      result:
        summary: It has the change's key.
        headers: {$ref: "#/components/schemas/echoed"}
        payload: {title: rackfit.v1.QosResult, type: string, format: binary}
  catalogue:
    address: rackfit.qos
    bindings: *compacted
    messages:
      record:
        summary: The key is the QoS's name, and a tombstone says that it was deleted.
        payload: {title: slurm.Slurmdb_qos_rec, type: string, format: binary}
  accounts:
    address: rackfit.accounts
    bindings: *compacted
    messages:
      account:
        summary: The key is the JSON list of its pool and its name in lower case. A tombstone removes it.
        payload: {title: rackfit.v1.Account, type: string, format: binary}
  qosDeadLetters:
    address: rackfit.qos-dead-letters
    messages:
      letter: {$ref: "#/components/messages/letter"}

operations:
  request:
    action: send
    channel: {$ref: "#/channels/requests"}
    reply:
      channel: {$ref: "#/channels/replies"}
  changeQos:
    action: send
    channel: {$ref: "#/channels/qosChanges"}
    reply:
      channel: {$ref: "#/channels/qosResults"}
  reportNode: {action: send, channel: {$ref: "#/channels/nodes"}}
  controlNode: {action: send, channel: {$ref: "#/channels/nodeControls"}}
  followReplies: {action: receive, channel: {$ref: "#/channels/replies"}}
  followCatalogue: {action: receive, channel: {$ref: "#/channels/catalogue"}}
  followAccounts: {action: receive, channel: {$ref: "#/channels/accounts"}}
  reserve: {action: send, channel: {$ref: "#/channels/reservations"}}
  askForOutput:
    action: send
    channel: {$ref: "#/channels/outputRequests"}
    reply:
      channel: {$ref: "#/channels/output"}
  readHistory: {action: receive, channel: {$ref: "#/channels/history"}}
  readJournal: {action: receive, channel: {$ref: "#/channels/journal"}}
  readDeadLetters: {action: receive, channel: {$ref: "#/channels/deadLetters"}}
  readQosDeadLetters: {action: receive, channel: {$ref: "#/channels/qosDeadLetters"}}

components:
  messages:
    submit:
      headers: {$ref: "#/components/schemas/asking"}
      correlationId: {location: $message.header#/kafka_correlationId}
      payload: {title: scheduler.ServerRequest, type: string, format: binary}
    taskEvent:
      summary: submit, started, finish, cancel, status, hold, release, requeue, update, adopt or readOutput.
      headers:
        allOf:
          - $ref: "#/components/schemas/asking"
          - required: [rackfit-type]
            properties:
              rackfit-type: {const: event}
      payload: {title: rackfit.v1.Event, type: string, format: binary}
    reply:
      summary: The key is the task's name. Only a direct answer has the echoed headers.
      headers: {$ref: "#/components/schemas/echoed"}
      correlationId: {location: $message.header#/kafka_correlationId}
      payload: {title: scheduler.ServerReply, type: string, format: binary}
    letter:
      summary: The record as it came.
      headers:
        type: object
        properties:
          rackfit-cause: {type: string}
          rackfit-source: {type: string, description: TOPIC@OFFSET}
  schemas:
    echoed:
      type: object
      properties:
        kafka_correlationId: {type: string, format: binary, maxLength: 1024}
        traceparent: {type: string, maxLength: 1024}
        tracestate: {type: string, maxLength: 1024}
    asking:
      allOf:
        - $ref: "#/components/schemas/echoed"
        - properties:
            authorization: {type: string, description: "Bearer TOKEN, for a pool with identity on."}
            kafka_replyTopic: {type: string, description: One of the service's --reply-topic.}
            kafka_replyPartition: {type: string, format: binary, description: "4 bytes, big-endian."}
