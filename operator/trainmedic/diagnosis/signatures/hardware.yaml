# These take a node out of service. Match only what a device or the kernel reports as having happened.
- name: uncorrectable-ecc
  class: GpuMemoryFault
  match:
    - 'uncorrect(able|ed) ECC error'
    - 'cudaErrorECCUncorrectable|CUDA_ERROR_ECC_UNCORRECTABLE|hipErrorECCNotCorrectable'
    - 'uncorrectable double bit error|double.bit ECC error.* (detected|occurred|encountered)'
    - 'DCGM_FR_(VOLATILE_DBE_DETECTED|UNCONTAINED_ERROR|ROW_REMAP_FAILURE)'
    - 'GPU had an uncontained error|volatile double-bit ECC error'
    - 'amdgpu.*\b[1-9]\d* uncorrectable hardware errors detected in umc'
    - 'Memory access fault by GPU.*ECC failure'
    - '(cuda|hip)( runtime| driver)? (error|failure) ?[(:=] ?214\b|\bECC uncorrectable error (was )?(detected|encountered)'
    - '(NVRM|Xid).*\b(un)?contained (ECC )?error|ECC unrecovered error|Row Remapper Error|Dynamic Page Retirement: Fatal'
    - 'DCGM_FR_(UNCORRECTABLE_ROW_REMAP|FAULTY_MEMORY|RETIRED_PAGES_DBE_LIMIT|SRAM_THRESHOLD)|amdgpu.*poison (is )?consum'
  unless:
    - 'EDAC|DIMM|northbridge|errors?\W*\s[:=]?\s*(0|N/A)\b|\b(no|0|zero) (\w+ )?(uncorrect|volatile|double)'
    - 'Hardware Error\]|\| Asserted|mcelog|\bmce: |memory module'
    - 'Xid( \([^)]*\): | error | code |[ :=]{1,2})(63|94|171|172)\b'
  examples:
    - 'RuntimeError: CUDA error: uncorrectable ECC error encountered'
    - 'E cuda_driver.cc:1037] could not synchronize on CUDA context: CUDA_ERROR_ECC_UNCORRECTABLE'
    - 'OSError: (External) CUDA error(214), see the CUDA runtime''s error types'
  counterexamples:
    - '| GPU  Name        Persistence-M| Bus-Id        Disp.A | Volatile Uncorr. ECC |'
    - 'health check: no uncorrectable ECC errors'
    - 'Uncorrectable ECC errors: 0'
    - 'If you see "uncorrectable ECC error encountered", contact the cluster team'

# An Xid has the severity that agent/sources/xids.yaml gives it, and a test holds the two files together. A Fault there
# is a cause here. A Warning there is at most a report here, whatever the rest of its line says.
- name: xid-memory
  class: GpuMemoryFault
  match:
    - '(Xid \([^)]*\): |XidCriticalError: Xid=|caused by previous Xid )(48|64|95|140)\b'
    - '\bXid( error| code)?[ :=]{1,2}(48|64|95|140)\b( (on|detected|occurred)|.*(ECC|DBE|contained|remap|pid=|unhealthy))'
  examples:
    - 'NVRM: Xid (PCI:0000:3b:00): 48, pid=812, name=python, Ch 00000008'
    - 'NVRM: Xid (PCI:0000:3b:00 GPU-I:05): 95, pid=812, Uncontained: SM (0x1). RST: Yes, D-RST: No'
    - 'Xid 95: Uncontained: FBHUB. RST: Yes, D-RST: No'
  counterexamples: ['NVRM: Xid (PCI:0000:3b:00): 92, High single-bit ECC error rate']

- name: xid-memory-warning
  class: GpuMemoryFault
  role: report
  match:
    - '(Xid \([^)]*\): |XidCriticalError: Xid=|caused by previous Xid )(63|94|171|172)\b'
    - '\bXid( error| code)?[ :=]{1,2}(63|94|171|172)\b( (on|detected|occurred)|.*(ECC|DBE|contained|remap|pid=|unhealthy))'
  examples: ['NVRM: Xid (PCI:0000:3b:00 GPU-I:05): 94, pid=812, Contained: SM (0x1). RST: No, D-RST: No']

- name: xid-device
  class: GpuFault
  match:
    - '(Xid \([^)]*\): |XidCriticalError: Xid=|caused by previous Xid )(46|54|62|79|110|120|136|143|151|155|158)\b'
    - '\bXid( error| code)?[ :=]{1,2}(46|54|62|79|110|120|136|143|151|155|158)\b( (on|detected|occurred)|.*(GSP|NVLink|micro-?controller|pid=|unhealthy))'
    - 'Xid \([^)]*\): (14[4-9]|150),.* Fatal '
    - 'Xid \([^)]*\): 154,.* to 0x[12467] '
    - 'SXid \([^)]*\): \d+, (Fatal|Severity 1 )'
  examples:
    - 'NVRM: Xid (PCI:0000:3b:00): 120, pid=90, GSP task exception: load access fault'
    - 'nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 20034, Fatal, Link 30 LTSSM Fault Up'
  counterexamples:
    - 'NVRM: Xid (PCI:0000:3b:00): 154, GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 (None)'
    - 'nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 12028, Non-fatal, Link 32 egress non-posted PRIV error'

- name: xid-device-warning
  class: GpuFault
  role: report
  match:
    - '(Xid \([^)]*\): |XidCriticalError: Xid=|caused by previous Xid )(61|74|119|167|169)\b'
    - '\bXid( error| code)?[ :=]{1,2}(61|74|119|167|169)\b( (on|detected|occurred)|.*(GSP|NVLink|micro-?controller|pid=|unhealthy))'
    - 'Timeout (after \d+s of )?waiting for RPC from (GPU\d+ )?GSP'
  examples: ['NVRM: Xid (PCI:0000:3b:00): 119, pid=90, Timeout waiting for RPC from GSP0!']

- name: gpu-lost
  class: GpuFault
  match:
    - 'fallen off the bus'
    - 'GPU is lost|NVML_?ERROR_GPU_IS_LOST|NVMLError_(GpuIsLost|ResetRequired)'
    - 'GPU requires reset|NVML_ERROR_RESET_REQUIRED'
    - 'Unable to determine the device handle for GPU.*Unknown Error'
    - 'RmInitAdapter failed|GPU (Reset|recovery action:? ?Re(set|boot)) Required$'
    - 'amdgpu.*(GPU reset\(\d+\) failed|device lost from bus)'
    - 'NV_ERR_(GPU_IS_LOST|RESET_REQUIRED)|GPU lost from the bus|GPU \S+ (has )?(fell|dropped) off the bus|rm_init_adapter failed'
    - '\bnvidia \S+ (Unable to|can.t) change power state.*inaccessible|NVRM: .*GSP.*(crashed|halted|heartbeat timed out)'
    - 'amdgpu.*(uncorrectable hardware error ?\(|ASIC reset failed|GPU Recovery Failed)'
    - '\bnvidia \S+ AER: can.t recover'
  examples:
    - 'NVRM: GPU 0000:18:00.0: GPU has fallen off the bus.'
    - 'Unable to determine the device handle for GPU 0000:02:00.0: GPU is lost.  Reboot the system to recover this GPU'
    - 'NVRM: nvCheckOkFailedNoLog: Check failed: Reset required [NV_ERR_RESET_REQUIRED] (0x00000062)'
  counterexamples: ['Failed to initialize NVML: Unknown Error']

# NVML says the same at start-up when a container has merely lost its device permissions.
- name: gpu-handle-lost
  class: GpuFault
  role: likely_cause
  match: 'NVMLError(_Unknown)?: Unknown Error|nvmlDeviceGetHandleBy\w+.* failed:? Unknown Error'
  near: 'nvmlDeviceGetHandleBy'
  examples: ['misc/nvmlwrap.cc:143 NCCL WARN nvmlDeviceGetHandleByIndex(3) failed: Unknown Error']
  counterexamples: ["File \"pynvml.py\", line 9, in nvmlInitWithFlags\npynvml.NVMLError_Unknown: Unknown Error"]

- name: nvlink-uncorrectable
  class: GpuFault
  match:
    - 'uncorrectable NVLink error'
    - 'cudaErrorNvlinkUncorrectable|CUDA_ERROR_NVLINK_UNCORRECTABLE'
    - 'NVLink: fatal error detected'
    - '(cuda|hip)( runtime| driver)? (error|failure) ?[(:=] ?220\b|DCGM_FR_(NVLINK_ERROR_CRITICAL|NVSWITCH_FATAL_ERROR)|NVSwitch fatal error'
  unless: 'Xid( \([^)]*\): | error | code |[ :=]{1,2})74\b'
  examples: ['RuntimeError: CUDA error: uncorrectable NVLink error detected during the execution']

- name: host-memory-uncorrected
  class: HostMemoryFault
  match:
    - 'EDAC \w+( \w+)?: ([1-9]\d* )?UE\b'
    - 'Uncorrected hardware memory error'
    - 'due to hardware memory corruption'
    - 'Memory failure: 0x[0-9a-f]+: (recovery action|already hardware poisoned|Sending SIGBUS|Killing)'
    - 'MCE 0x[0-9a-f]+: .*(recovery|Killing)'
    - 'BUS_MCEERR_A[RO]|hardware memory error (consumed|detected)'
    - 'Machine check: (Data load in unrecoverable|Uncorrected|Action required)'
    - 'Uncorrectable (ECC|memory error).*DIMM|DIMM.*Uncorrectable (ECC|memory)'
    - 'Fatal (local )?machine check|Uncorrectable (Machine Check|Memory Error).*(Processor|Module|Bank)|Uncorrected (DIMM )?memory error|Uncorrected error.*(MEMORY CONTROLLER|DIMM)|Multi-bit memory errors? (are )?detected|Memory.*\| Uncorrectable ECC'
    - 'Hardware Error\]:.*(multi-bit ECC|Uncorrected.*(DRAM|memory))'
    - 'Machine Check Exception: +\w+ +Bank \d+: [bf]|Machine Check( Event)?: +\w+ +Bank \d+: [bf]\w{12}(0[89a-f]\w|134)\b'
    - 'MC\d+_STATUS\[\S*\|UE\|.*UECC|MCA: MEMORY CONTROLLER.*uncorrect|panic - not syncing: (Uncorrected )?machine check'
    - 'Memory failure: 0x[0-9a-f]+: |Hardware Error\]:.*uncorrectable ECC|\bmemory (module|device).*\b(uncorrectable|multi-bit)'
    - 'Uncorrectable memory (read |write )?error|Uncorrectable ECC.*(Asserted|memory module)|\(UECC\)|FAILURE: 0x\w+ != 0x\w+ at'
  unless: '\bGPU|\bHBM|NVRM|unpoison|soft.offline|\b(no|0|zero) uncorrect|errors?\W*\s[:=]?\s*0\b'
  examples:
    - 'EDAC MC1: 1 UE memory read error on CPU_SrcID#0_MC#1_Chan#0_DIMM#0 (channel:0 slot:0 page:0x2f1 offset:0x0)'
    - 'Memory failure: 0x3c1a2: Sending SIGBUS to python:4410 due to hardware memory corruption'
    - 'mce: [Hardware Error]: CPU 7: Machine Check Exception: f Bank 1: bd80000000100134'
  counterexamples:
    - 'EDAC MC0: 1 CE memory read error on CPU_SrcID#0_MC#0_Chan#1_DIMM#0'
    - 'mce: [Hardware Error]: Machine check events logged'
    - 'CPU 2: Machine Check Exception: 0 Bank 7: 8c00004000010091'

# Firmware's record gives the severity and the failing part on separate lines.
- name: host-memory-record
  class: HostMemoryFault
  match: 'Hardware Error\]: +section_type: memory error'
  near: 'Hardware Error\]:.*(severity|type): (fatal|recoverable|uncorrected)'
  examples: ["{1}[Hardware Error]: event severity: fatal\n{1}[Hardware Error]:   section_type: memory error"]
  counterexamples: ["{1}[Hardware Error]: event severity: corrected\n{1}[Hardware Error]:   section_type: memory error"]

- name: host-memory-controller
  class: HostMemoryFault
  match: 'Hardware Error\]: .*(DRAM ECC error|Unified Memory Controller)'
  near: 'Hardware Error\]: (Uncorrected|Deferred|System Fatal)'
  examples: ["[Hardware Error]: Uncorrected, software containable error.\n[Hardware Error]: Unified Memory Controller Ext. Error Code: 0"]
  counterexamples: ["[Hardware Error]: Corrected error, no action required.\n[Hardware Error]: Unified Memory Controller Ext. Error Code: 0"]

- name: host-memory-report
  class: HostMemoryFault
  role: report
  match: ['HardwareCorrupted: +[1-9]', '\b(csrow\d+|DIMM#\d+): [1-9]\d* Uncorrected Errors|/ue_count:[1-9]']
  examples: ['HardwareCorrupted:     8 kB']

- name: gpu-memory-report
  class: GpuMemoryFault
  role: report
  match:
    - '(Remapping Failure Occurred|Pending( Page Blacklist)?|SRAM Threshold Exceeded)\s*: Yes'
    - '(DRAM Uncorrectable|SRAM Uncorrectable( \S+)?|Double Bit ECC)\s*: [1-9]'
    - '(row.remap|page retirement)\w* (failure|failed|is pending)|pending (row.remap|page retirement)'
    - '^\s*Uncorrectable Error +: [1-9]|\b[1-9]\d* uncorrectable (remapped rows|GPU memory errors)|DCGM_FR_PENDING_(PAGE|ROW)'
    - '^\|.*\| [0-9A-F]{4,8}:\w\w:\w\w\.\d +(On|Off) \| +[1-9]\d* \|'
  near: 'ECC|remap|retire'
  examples:
    - "Remapped Rows\n    Uncorrectable Error : 2\n    Pending : Yes"
    - "| Bus-Id  Disp.A | Volatile Uncorr. ECC |\n|   1  Tesla T4   On   | 00000000:3B:00.0 Off |      4 |"

- name: gpu-report
  class: GpuFault
  role: report
  match:
    - '^\|.*ERR! .*ERR!'
    - 'infoROM is corrupted|Unknown header type 7f|NVIDIA.*\(rev ff\)|GPU Recovery Action +: Re(set|boot)'
  examples: ['|ERR!  ERR! ERR!     ERR! / ERR! |      0MiB / 81559MiB |    ERR!      Default |']
