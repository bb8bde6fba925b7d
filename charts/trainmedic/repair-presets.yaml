# The steps that each value of repair.preset stands for. They are written like repair.reset, reboot and replace.
GKE:
  reboot: {labels: {cloud.google.com/perform-reboot: "true"}}
  replace: {labels: {cloud.google.com/fault-behavior: XID}}
HyperPod:
  reboot: {labels: {sagemaker.amazonaws.com/node-health-status: UnschedulablePendingReboot}}
  replace: {labels: {sagemaker.amazonaws.com/node-health-status: UnschedulablePendingReplacement}}
Karpenter:
  replace: {deleteNodeClaim: true}
NVSentinel:
  reset:
    plural: gpuresets
    object:
      apiVersion: janitor.dgxc.nvidia.com/v1alpha1
      kind: GPUReset
      spec: {nodeName: $(NODE_NAME), selector: {uuids: $(GPU_UUIDS)}}
  reboot:
    plural: rebootnodes
    object: {apiVersion: janitor.dgxc.nvidia.com/v1alpha1, kind: RebootNode, spec: {nodeName: $(NODE_NAME)}}
  replace:
    plural: terminatenodes
    object: {apiVersion: janitor.dgxc.nvidia.com/v1alpha1, kind: TerminateNode, spec: {nodeName: $(NODE_NAME)}}
