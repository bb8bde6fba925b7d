# What each Xid means for the node. A code that is not listed is a Warning: if it leaves the GPU unusable, the driver
# says so through Xid 154 and its recovery action. diagnosis/signatures/hardware.yaml gives each code the same severity.
#
# ByText is a Fault if the line says that the error is fatal. WhenRepeated is a Fault at the second time within a day.
# Otherwise both are Warnings.

# A program can cause these at will, so no setting makes them Faults.
application: [8, 11, 13, 25, 31, 32, 43, 45, 68, 69, 137]

# Engine errors that a restart of the program cures, test messages and notices.
ignored: [
  14, 37, 38, 39, 40, 41, 44, 60, 66, 67, 70, 71, 72, 75, 76, 77, 80, 82, 83, 84, 85, 86, 88, 89, 93, 96, 97, 98, 99,
  100, 101, 102, 103, 104, 105, 106, 107, 126, 127, 128, 129, 130, 131, 132, 133, 134, 135, 139, 141, 152, 153, 162,
  163, 164, 165,
]

codes:
  46: {action: Fault, reason: GpuTimeout}
  48: {action: Fault, reason: UncorrectedECC, memory: true}
  54: {action: Fault, reason: PowerMissing}
  62: {action: Fault, reason: FirmwareHalted}
  63: {action: Warning, reason: RowRemapped, memory: true}
  64: {action: Fault, reason: RowRemapFailure, memory: true, permanent: true}
  74: {action: Warning, reason: NVLinkError}
  79: {action: Fault, reason: GpuLost}
  92: {action: Warning, reason: CorrectedErrorRate, memory: true}
  94: {action: Warning, reason: ContainedECC, memory: true}
  95: {action: Fault, reason: UncontainedECC, memory: true}
  # NVIDIA's catalog asks for a reset, but its device plugin counts this as the program's error.
  109: {action: Warning, reason: ContextSwitchTimeout}
  110: {action: Fault, reason: SecurityFault}
  # The driver itself carries on after one timeout, and asks for a reset only when several come in a row.
  119: {action: WhenRepeated, reason: FirmwareTimeout}
  120: {action: Fault, reason: FirmwareError}
  136: {action: Fault, reason: NVLinkError}
  140: {action: Fault, reason: UncorrectedECC, memory: true}
  143: {action: Fault, reason: InitializationFailed}
  144: {action: ByText, reason: NVLinkError}
  145: {action: ByText, reason: NVLinkError}
  146: {action: ByText, reason: NVLinkError}
  147: {action: ByText, reason: NVLinkError}
  148: {action: ByText, reason: NVLinkError}
  149: {action: ByText, reason: NVLinkError}
  150: {action: ByText, reason: NVLinkError}
  151: {action: Fault, reason: KeyRotationFailed}
  154: {action: ByText, reason: ResetRequired}
  155: {action: Fault, reason: NVLinkError}
  156: {action: Warning, reason: ResourceRetired}
  158: {action: Fault, reason: GpuTimeout}
  160: {action: Warning, reason: MemoryChannelRepair, memory: true}
  161: {action: Warning, reason: MemoryChannelRepair, memory: true}
  171: {action: Warning, reason: UncorrectedECC, memory: true}
  172: {action: Warning, reason: UncorrectedECC, memory: true}
