# Generated from operator/trainmedic/api by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: remedyrecords.trainmedic.io
spec:
  group: trainmedic.io
  scope: Namespaced
  names:
    kind: RemedyRecord
    listKind: RemedyRecordList
    singular: remedyrecord
    plural: remedyrecords
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Job
      type: string
      jsonPath: .spec.job
    - name: Memory
      type: string
      jsonPath: .spec.overrides.memoryRequest
    - name: Shared memory
      type: string
      jsonPath: .spec.overrides.sharedMemory
    - name: Expires
      type: string
      jsonPath: .spec.expires
    - name: Variables
      type: string
      jsonPath: .spec.overrides.env
      priority: 1
    schema:
      openAPIV3Schema:
        description: Remedies that a new job in this namespace starts with, if it has the same image and a like
          command.
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: What has worked. Delete the object to have it forgotten.
            required:
            - job
            - image
            - overrides
            - settings
            - expires
            type: object
            properties:
              job:
                description: The name of the job for which the remedies worked.
                type: string
              image:
                description: The trainer's image.
                type: string
              overrides:
                description: The remedies.
                type: object
                properties:
                  memoryRequest:
                    description: The trainer's memory request.
                    type: string
                  memoryLimit:
                    description: The trainer's memory limit.
                    type: string
                  sharedMemory:
                    description: The size of the trainer's /dev/shm.
                    type: string
                  env:
                    additionalProperties:
                      type: string
                    description: The environment variables that remedies have set on the trainer.
                    type: object
              settings:
                additionalProperties:
                  type: string
                description: Digests of that job's own settings. A new job takes a remedy only if it has the same
                  setting.
                type: object
              expires:
                description: When the remedies are forgotten.
                format: date-time
                type: string
        required:
        - spec
