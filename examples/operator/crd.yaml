apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: models.serving.example.com
spec:
  group: serving.example.com
  names: {kind: Model, plural: models}
  scope: Namespaced
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Phase, type: string, jsonPath: ".status.conditions[0].reason"}
        - {name: Message, type: string, jsonPath: ".status.conditions[0].message"}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [image]
              properties:
                image: {type: string}
                kserve:
                  type: boolean
                  default: false
                  x-kubernetes-validations: [{rule: self == oldSelf, message: cannot be changed}]
                replicas: {type: integer, format: int32, minimum: 0}
                podAnnotations: {type: object, additionalProperties: {type: string}}
                stepTimeout: {type: string, pattern: "^([0-9]{1,4}[hms]){1,3}$"}
            status:
              type: object
              properties:
                conditions:
                  type: array
                  items: {type: object, x-kubernetes-preserve-unknown-fields: true}
