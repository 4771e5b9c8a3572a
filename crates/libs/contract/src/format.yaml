# The JSON Schema of pacto.yaml. A rule with a title is reported by that title.
$defs:
  text: {type: string, minLength: 1}
  count: {type: integer, minimum: 0, maximum: 2147483647}
  schemaOrRef:
    title: it needs either schema or ref, and not both
    oneOf: [{required: [schema]}, {required: [ref]}]
  contact:
    type: object
    additionalProperties: false
    required: [type, value]
    properties:
      type: {type: string, enum: [chat, email, group, oncall, url, other]}
      value: {$ref: "#/$defs/text"}
      purpose: {type: string, enum: [escalation, notifications, oncall, ownership, support]}
  service:
    type: object
    additionalProperties: false
    required: [name, version]
    properties:
      name: {type: string, pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"}
      version: {$ref: "#/$defs/text"}
      owner:
        type: [string, object]
        minLength: 1
        minProperties: 1
        additionalProperties: false
        properties:
          team: {type: string, pattern: "^[-./_A-Za-z0-9]+$"}
          dri: {type: string, pattern: "^[-./_@A-Za-z0-9]+$"}
          contacts: {type: array, minItems: 1, items: {$ref: "#/$defs/contact"}}
      image:
        type: object
        additionalProperties: false
        required: [ref]
        properties: {ref: {$ref: "#/$defs/text"}, private: {type: boolean}}
      chart:
        type: object
        additionalProperties: false
        required: [ref, version]
        properties: {ref: {$ref: "#/$defs/text"}, version: {$ref: "#/$defs/text"}}
  interface:
    type: object
    additionalProperties: false
    required: [name, type]
    properties:
      name: {$ref: "#/$defs/text"}
      type: {type: string, enum: [http, grpc, event]}
      port: {type: integer, minimum: 1, maximum: 65535}
      visibility: {type: string, enum: [internal, public]}
      contract: {$ref: "#/$defs/text"}
    allOf:
      - title: an http or grpc interface needs a port
        anyOf: [{required: [port]}, {properties: {type: {not: {enum: [http, grpc]}}}}]
      - title: a grpc or event interface needs the path of a file in contract
        anyOf: [{required: [contract]}, {properties: {type: {not: {enum: [grpc, event]}}}}]
  configuration:
    type: object
    additionalProperties: false
    required: [name]
    properties:
      name: {$ref: "#/$defs/text"}
      schema: {$ref: "#/$defs/text"}
      ref: {$ref: "#/$defs/text"}
      values: {type: object}
    allOf:
      - $ref: "#/$defs/schemaOrRef"
      - title: values go with schema, and not with ref
        not: {required: [ref, values]}
  policy:
    type: object
    additionalProperties: false
    required: [name]
    properties: {name: {$ref: "#/$defs/text"}, schema: {$ref: "#/$defs/text"}, ref: {$ref: "#/$defs/text"}}
    $ref: "#/$defs/schemaOrRef"
  dependency:
    type: object
    additionalProperties: false
    required: [name, ref, compatibility]
    properties:
      name: {$ref: "#/$defs/text"}
      ref: {$ref: "#/$defs/text"}
      compatibility: {$ref: "#/$defs/text"}
      required: {type: boolean}
  state:
    type: object
    additionalProperties: false
    required: [type, persistence, dataCriticality]
    properties:
      type: {type: string, enum: [stateless, stateful, hybrid]}
      dataCriticality: {type: string, enum: [low, medium, high]}
      persistence:
        type: object
        additionalProperties: false
        required: [scope, durability]
        properties:
          scope: {type: string, enum: [local, shared]}
          durability: {type: string, enum: [ephemeral, persistent]}
    title: a stateless service must have the durability ephemeral
    not:
      required: [type, persistence]
      properties:
        type: {const: stateless}
        persistence: {required: [durability], properties: {durability: {const: persistent}}}
  runtime:
    type: object
    additionalProperties: false
    required: [workload, state]
    properties:
      workload: {type: string, enum: [service, job, scheduled]}
      state: {$ref: "#/$defs/state"}
      lifecycle:
        type: object
        additionalProperties: false
        properties:
          upgradeStrategy: {type: string, enum: [rolling, recreate, ordered]}
          gracefulShutdownSeconds: {$ref: "#/$defs/count"}
      health:
        type: object
        additionalProperties: false
        required: [interface]
        properties: {interface: {type: string}, path: {type: string}, initialDelaySeconds: {$ref: "#/$defs/count"}}
      metrics:
        type: object
        additionalProperties: false
        required: [interface]
        properties: {interface: {type: string}, path: {type: string}}
  scaling:
    type: object
    additionalProperties: false
    properties: {replicas: {$ref: "#/$defs/count"}, min: {$ref: "#/$defs/count"}, max: {$ref: "#/$defs/count"}}
    title: it needs either replicas alone, or both min and max
    anyOf: [{required: [replicas], maxProperties: 1}, {required: [min, max], maxProperties: 2}]

type: object
additionalProperties: false
required: [pactoVersion, service]
properties:
  pactoVersion: {type: string, const: "1.0"}
  service: {$ref: "#/$defs/service"}
  interfaces: {type: array, items: {$ref: "#/$defs/interface"}}
  configurations: {type: array, items: {$ref: "#/$defs/configuration"}}
  policies: {type: array, minItems: 1, items: {$ref: "#/$defs/policy"}}
  dependencies: {type: array, items: {$ref: "#/$defs/dependency"}}
  runtime: {$ref: "#/$defs/runtime"}
  scaling: {$ref: "#/$defs/scaling"}
  metadata: {type: object}
