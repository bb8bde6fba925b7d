# The last resort for an error that no exact signature knows: the words that it uses. These are guesses, so none of
# them may blame the hardware or the user. Their names start with words-of-, and they do not apply to progress lines,
# stack frames, the folders in a path or the keys of a mapping.
- name: words-of-divergence
  class: NumericalDivergence
  role: hint
  match:
    - '\b(loss|grad|gradient|output|logit|weight|score|value|cost|elbo)\w*\b.*\b(nans?|non.?finite|not finite|diverg(ed|ing))\b'
    - '\b(nans?|non.?finite)\b.*\b(loss|grad|gradient|output|logit|weight|training|detected|encountered|found|occurred|stop)'
    - '\bisnan\(|\bisfinite\('
    - '(loss|gradient)\w* (has |have )?(explo(ded|sion)|blew up|overflow(ed)? persist)|\bloss is too (large|high)'
  unless: 'best\w*[ _]loss|nan.iterations|nan[_-]|_nan|\bno nans?\b|\bif\b.*:$'
  examples: ['Network outputs is NAN! Stop Training']

- name: words-of-gpu-memory
  class: GpuOutOfMemory
  role: hint
  match:
    - 'Resource ?_?Exhausted|out of (GPU |device )?memory|OutOfMemory'
    - '(fail\w*|unable|cannot|could not|\berror|not enough|insufficient).*alloc\w*.*\b(gpu|cuda|device|vram|hbm)'
    - '(not enough|insufficient|(failed|unable) to (get|reserve|allocate)) (\S+ ){0,3}((gpu|cuda|device) memory|vram)'
    - 'InternalError: Failed to create session'
  unless: &not-gpu-memory 'message larger|quota|rate limit|not a failure|java\.lang|ncclSystemError'
  examples:
    - 'ResourceExhaustedError: Graph execution error:'
    - 'RuntimeError: not enough device memory for the workspace'
    - 'RuntimeError: not enough device memory, and no OOM handler is set'

# Scripts also write the bare word about their settings and their health, so it must be said to have happened.
- name: words-of-oom
  class: GpuOutOfMemory
  role: hint
  match:
    - '(error|exception|fatal|fail|crash|abort|\b(hit|got|caught|died|cuda|gpu)\b|ran into|due to|because|detected|encountered).*\bOOM\b'
    - '^\W*OOM\b|\bOOM\b(!|.*(error|exception|fail|crash|abort|exit|stop|detected|occurred|encountered)| (at|on|in|during|when|while|after)\b)'
  unless:
    - *not-gpu-memory
    - '\b(no|without|avoid\w*|prevent\w*|(skip|retry)\w* on|in case of) (an |any )?((cuda|gpu) )?OOM\b'
  examples: ['RuntimeError: OOM', 'OOM at step 12, giving up']
  counterexamples: ['no OOM so far', 'Batch size lowered to 8 to avoid OOM', 'Loading the OOM guard', 'name: oom']

- name: words-of-host-memory
  class: HostOutOfMemory
  role: hint
  match:
    - '(not enough|insufficient|out of|low on) (free |available )?(host |system |physical |cpu |main )?(memory|RAM)\b|java\.lang\.OutOfMemory'
    - '(failed|unable) to allocate|bad.alloc|alloc\w* fail(ed|ure)|failed to map segment|mmap\w* failed'
    - 'memory (usage |use |pressure )?(\w+ )?(exceed(s|ed)|too high|is exhausted)\b|memory allocat\w+ (error|problem)|cannot allocate|unable to mmap'
  unless: '\b(gpu|cuda|device|vram|hbm)|bfc|\bshm|shared mem|send\w*.*SIGKILL|forcefully'
  examples: ['RuntimeError: insufficient memory to build the index']

- name: words-of-a-kill
  class: HostOutOfMemory
  role: hint
  match: 'exit(ed)?( with)?( a non-zero)?( exit)? (code|status):? (is )?(137|-9)\b|\bSIGKILL\b|task\S* [\d,-]+: Killed$|TerminatedWorkerError'
  unless: '\b(gpu|cuda|device|vram|hbm)|bfc|\bshm|shared mem|send\w*.*SIGKILL|forcefully'
  examples: ['CatBoost Master process failed: exited with code 137']

- name: words-of-the-driver
  class: DriverMismatch
  role: hint
  match:
    - '(error|fail\w*|exception).*\b(nvidia|cuda|gpu) driver|(cuda|cudnn|nccl|driver|ptxas|nvcc)\w* (toolkit |runtime |library )?version.*(mismatch|incompatible|not (match|compatible|supported)|too old|or (higher|later|newer)|required)'
    - '(error|exception).*(CUDA|GPU)s? (is |are )?(not available|unavailable|not found|not set correctly)|(error|exception).*\bno (supported )?(CUDA|GPU)s? (device|backend|found|available|detected)'
    - '(error|exception|fatal).*(compute capability|\bsm_\d+|libdevice|ptxas|nvrtc|dnn != nullptr|Cannot (load|dlopen).*(cudnn|cuda|cublas|nccl))'
    - 'is not compatible with the current PyTorch installation|failed call to cuInit|DNN library (is not found|initialization failed)|CUDA error: initialization error|CUDA Setup failed'
    - '(error|exception|fatal).*(\bcuInit\b|cudaGetDeviceCount|CUDA_ERROR_(NO_DEVICE|NOT_INITIALIZED)|\bnvml|/dev/nvidia|libcuda\b)|GPU is not (available|supported)'
    - '(error|exception).*(compiled|built) (with|against|for) (CUDA|cuDNN|NCCL)'
    - '(error|exception).*((setup|machine|system|node) (doesn.t|does not) (support|have).*\b(gpu|cuda)|can only be used on CUDA|(requires|needs) (a |an |at least one )?(NVIDIA |CUDA )?(GPU|CUDA)\b|machine only has: \[\])'
    - '(error|exception).*\b(cuda|cudnn|rocm|driver) (\S+ ){0,2}(below|before|older than|at least|>=|<) ?(version )?\d'
    - '(error|exception).*(accelerator.* (none is|is not) available|infer device type|backend .(cuda|gpu). is not)'
    - 'Failed to (find|open) CUDA library|Cuda failure \d* ?.initialization error'
  examples:
    - 'NVIDIA H100 with CUDA capability sm_90 is not compatible with the current PyTorch installation.'
    - 'AssertionError: CUDA unavailable, invalid device 0 requested'

- name: words-of-cuda
  class: CudaKernelError
  role: hint
  match:
    - 'unhandled cuda error|ncclUnhandledCudaError|CUDA.*\bunknown error|CUDA_ERROR_UNKNOWN'
    - '(Check failed|enforce fail|ExternalError).*\b(cuda|cudnn|cublas|cusparse|curand|cufft)|\b(cuda|cudnn|cublas|cutlass|kernel)\w* (kernel |call |launch )?(error|failed|failure)\b'
    - '\b(CU(DA|DNN|BLAS|FFT|SOLVER|SPARSE|RAND)_(ERROR|STATUS)_[A-RT-Z]\w+|cudaError[A-Z]\w+)|Check failed: .*\bCUDA: |Xid \([^)]*\): (38|45|56|57|70),'
    - '\bhipError[A-Z]|\b(cuda|hip|cu)(Ipc|Mem|Stream|Event|Launch|Graph|Module|Device)\w*(\(\))? failed|\bHIP (error|failure)'
    - 'failed to open CUDA IPC handle|peer access is not supported'
  unless: 'cuInit|NO_DEVICE|NoDevice|NOT_READY|DEINITIALIZED|Unloading|driver shutting down'
  examples: ['ncclUnhandledCudaError: Call to CUDA function failed.']

- name: words-of-storage
  class: StorageError
  role: hint
  match:
    - '(error|exception|fail\w*).*\b(s3|gcs|gs://|hdfs|nfs|lustre|gpfs|ceph|minio|blob storage|(to|from) (the )?bucket \S*|gcsfuse|s3fs)\b|\b(s3|gcs|hdfs|nfs|lustre|gpfs|ceph)\w*\b.*\b(error|failed|timed out|unavailable)\b'
    - 'could only be (replicated|written) to|when (resuming|initiating) (an )?upload (to )?(gs|s3)://'
    - '\b(fsspec|s3fs|gcsfs|adlfs|smart_open|tensorstore)\.[\w.]*(Timeout|Connection|Http|Checksum)\w*(Error|Exception)\b'
    - '(error|exception).*\b(I/O error|IO error|read error|write error|short read|failed to (write|flush|sync))'
    - '(error|exception).*\b(failed|unable|could not|cannot) (to )?(upload|download|save (the )?(checkpoint|model)|commit|rename)\b|\b(save|upload|write|saving checkpoint) failed\b'
    - '(OS|IO)Error: \[Errno (6|14|16|19|37|52|61|67|7[0-4]|11[2-9]|12\d)\] [^:]+: .?[\w/.]|java\.io\.IOException: .*(Mkdirs failed|Filesystem closed|\bblock\b|pipeline|datanode)'
    - 'RuntimeError: File \S+ cannot be opened'
  unless: 'No such file|not ?found|not exist|denied|forbidden|credential|invalid (bucket|path|ur[il])|No module|gloo|socket'
  examples:
    - 'RuntimeError: the upload to S3 did not complete'
    - 'fsspec.exceptions.FSTimeoutError: '
    - 'OSError: [Errno 6] No such device or address: ''data/part-3'''
  counterexamples:
    - 'ValueError: bad value in /gpfs/data/config.yaml'
    - 'frame #0: c10::Error::Error() + 0x57 (0x7f in lustre.so)'

- name: words-of-damage
  class: CheckpointCorrupt
  role: hint
  match:
    - 'pickle data was truncated|invalid load key|truncated file: eof|file signature not found|EOFError: Ran out of input|bad object header|wrong B-tree signature'
    - '\b(corrupt\w*|damaged|truncated|checksum)\b.*(checkpoint|ckpt|weights|model|\.pth?\b)|(checkpoint|ckpt|weights|model file|\.pth?\b).*\b(corrupt\w*|damaged|truncated|checksum mismatch|incomplete)\b'
    - '(error|exception|fail\w*).*(file|archive|header|data) (is |was |may be |might be |appears |seems )(to be )?(corrupt|damaged|truncated|incomplete|broken)|not a valid (\w+ )?(checkpoint|safetensors|zip)'
    - '(error|exception).*(unexpected (EOF|end of)|premature (EOF|end of file)|bad magic|invalid magic|deserializing (the )?(tensor|header|file|checkpoint)|checksum|CRC)|DataLoss|DATA_LOSS'
    - 'BadZipFile|DecodeError: (Error parsing|Truncated) message|EOF: reading array'
    - 'Unexpected EOF in archive|gzip: .*(unexpected end of file|invalid compressed data)'
  unless:
    - 'sequence|token|(gradient|activation).checkpoint'
    - 'image|jpe?g|\bpng\b|ssl|socket|http|SyntaxError|on a CUDA'
  examples: ["_pickle.UnpicklingError: invalid load key, '\\x00'."]

- name: words-of-the-network
  class: NetworkFault
  role: hint
  match:
    - 'unhandled system error|ncclSystemError|ncclInternalError|NCCL.*internal error|DistNetworkError|RendezvousConnectionError'
    - '(unable|failed|cannot|could not|couldn.t|can.t) (to )?(connect|reach|resolve host|establish)|Connection(Aborted)?Error|connection (failed|aborted|error)|network (error|failure)|\b(SSL\w*|Comm)Error'
    - 'NCCL WARN (NET/|socket|Bootstrap)|\bUCX +ERROR|does not know how to route|unable to reliably start|btl_tcp\w*.*(failed|unexpected)'
    - '(error|exception|fatal).*\b(socket|tcp|dns|proxy|grpc|infiniband|verbs|rdma|ethernet|unreachable|handshake)\b|NCCL (error|failure)|DistBackendError|\b(pair|unbound_buffer)\.cc:|ORTE_ERROR_LOG|PMIX ERROR|MPI_ERR_(INTERN|OTHER)'
  unless:
    - 'NCCL INFO|NET/(Plugin|OFI)|display|\bEDAC\b|\bmce:|Hardware Error'
    - '(Import|Assertion|FileNotFound)Error'
    - 'missing|must be|only supports|\bexpected'
  advice: >-
    A network call failed. For collectives, run with NCCL_DEBUG=WARN to see which: the usual causes are the wrong network
    interface, InfiniBand set-up and a small /dev/shm.
  examples: ['ncclSystemError: System call (e.g. socket, malloc) or external library call failed or device error.']

- name: words-of-shared-memory
  class: SharedMemoryExhausted
  role: hint
  match: ['(error|exception|fatal|fail\w*).*(/dev/shm|\bshm\b|shm_open|shmget|shared[ _-]memory|plasma store)', '(/dev/shm|\bshm\b|shared[ _-]memory).*\b(error|failed|failure)\b']
  unless: 'denied|File exists|No such file|not found|kernel|per block|block size|triton|cuda|smem|NCCL INFO|Required: '
  examples: ['RuntimeError: could not set up the shared memory ring']

- name: words-of-threads
  class: ThreadExhaustion
  role: hint
  match: ['too many (threads|processes)|RLIMIT_NPROC|ulimit -u\b.*(increase|raise)|(increase|raise).*(ulimit -u|max user processes)|pids\.max|(thread|process|pid) limit (was |is )?(reached|exceeded)', 'BlockingIOError: \[Errno 11\]|system_error.*Resource temporarily']
  unless: 'per block|cuda|kernel|lock|write could not|socket'
  examples: ['RuntimeError: too many threads for this user']

- name: words-of-descriptors
  class: FileDescriptorLimit
  role: hint
  match: '(increase|raise|error|exceed).*(ulimit -n|RLIMIT_NOFILE|open files? limit|file descriptor limit)|too many (open )?(file )?(descriptors|handles|sockets|files)'
  examples: ['RuntimeError: accept failed; raise the limit with ulimit -n']

- name: words-of-openmp
  class: OpenMPConflict
  role: hint
  match: ['OMP(: Error|: System error| abort)|KMP_DUPLICATE_LIB_OK=TRUE to (allow|ignore)', '(error|exception|fatal).*\b(lib[gi]?omp5?\b|OpenMP|threading layer)']
  unless: 'No such file|not (found|loaded|installed)|-fopenmp'
  examples: ['OMP: Error #178: Function pthread_getattr_np failed:']

- name: words-of-disk-space
  class: DiskFull
  role: hint
  match:
    - '(error|exception|fatal|fail\w*).*(\b(disk|free|storage) space|\bno space\b|not enough space|disk (usage|quota)|(volume|file ?system|device|partition|storage) is full|over quota)|DiskPressure'
    - 'is over \d+% full'
  examples: ['RuntimeError: cannot save, the volume is full']

- name: words-of-a-lost-peer
  class: PeerLost
  role: hint
  match: '(error|exception).*\b(rank|peer|parameter server|coordinator|chief)s? (\S+ )?(is |was |has |have )?(dead|died|lost|gone|disconnected|unresponsive|not responding|unavailable)\b'
  examples: ['RuntimeError: rank 3 is unresponsive']
