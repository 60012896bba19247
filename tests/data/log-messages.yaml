# For each sign in core/diagnosis/log_patterns.py: logs that show it, and look-alikes that must not be taken for it.
# A look-alike's cause is `application`, unless it is written as {cause: log}.

a lack of GPU memory:
  cause: out_of_memory
  hopeless: true
  examples:
    - "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of 22.03 GiB"
    - "jaxlib.xla_extension.XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate 8589934592 bytes."
    - "ggml_backend_cuda_buffer_type_alloc_buffer: allocating 38000.00 MiB on device 0: cudaMalloc failed: out of memory"
    - "RuntimeError: cuDNN error: CUDNN_STATUS_ALLOC_FAILED"
    - "MemoryError: std::bad_alloc: out_of_memory: CUDA error at: /rmm/cuda_memory_resource.hpp:70: cudaErrorMemoryAllocation"
    - "CUDA.jl: Out of GPU memory trying to allocate 7.451 GiB"
    - "openmm.OpenMMException: Error creating array posq: CUDA_ERROR_OUT_OF_MEMORY (2)"
    - "vk::Device::allocateMemory: ErrorOutOfDeviceMemory"
    - "[error] Not enough GPU memory for the chosen batch size"
  look_alikes:
    - "RuntimeError: CUDA error: an illegal memory access was encountered"
    - out_of_memory: "gpu_prep: /usr/local/cuda/bin/tool: out of memory"

a lack of shared memory:
  cause: misconfigured
  examples:
    - "RuntimeError: unable to allocate shared memory(shm) for file </torch_88_1023_4>: No space left on device (28)"
    - |
      NCCL WARN Error while creating shared memory segment /dev/shm/nccl-Xa1b2c (size 9637888)
      torch.distributed.DistBackendError: NCCL error in: NCCLUtils.hpp:275, unhandled system error
    - "ValueError: The configured object store size (9.3 GB) exceeds /dev/shm size (0.06 GB). This will harm performance."
    - "RuntimeError: DataLoader worker (pid 81) is killed by signal: Bus error."
    - "ERROR: failed (exitcode: -7) local_rank: 0 (pid: 101) of binary: python"
    - "Not enough space in /dev/shm: 64 MB available, 2048 MB required"
    - "OSError: [Errno 28] No space left on device: '/psm_4f1a22c0'"
    - "RuntimeError: unable to open shared memory object </torch_31_9921> in read-write mode"
    - |
      It appears as if there is not enough space for /dev/shm/vader_segment.n0.0 (the shared-memory backing
      file). It is likely that your MPI job will now either abort or experience
      performance degradation.
    - "Error: shared memory is too small (64 MB): run the container with a larger --shm-size"
    - "RuntimeError: unable to write to file </torch_18_3462917741_0>: No space left on device (28)"
    - |
      RuntimeError: DataLoader worker (pid(s) 12) exited unexpectedly
      ERROR: Unexpected bus error encountered in worker. This might be caused by insufficient shared memory (shm).
    - |
      ERROR: Unexpected bus error encountered in worker. This might be caused by insufficient shared memory (shm).
      Traceback (most recent call last):
      RuntimeError: DataLoader worker (pid(s) 12) exited unexpectedly
  look_alikes:
    - "psycopg2.errors.OutOfMemory: out of shared memory"
    - "ERROR: the solver gave return code -7 for a matrix of full size"
    - "nvlink error: Entry function 'reduce' uses too much shared data (0xc100 bytes, 0xc000 max)"
    - "triton.runtime.errors.OutOfResources: out of resource: shared memory, Required: 131072, Hardware limit: 101376"

another system's lack of memory or disk:
  cause: application
  examples:
    - "psycopg2.errors.DiskFull: could not extend file \"base/16384/2619\": No space left on device"
    - |
      org.postgresql.util.PSQLException: ERROR: out of memory
        Detail: Failed on request of size 8192.
    - "pymysql.err.OperationalError: (1021, \"Disk full (/tmp/#sql_1.MAI); waiting for someone to free some space\")"
    - "redis.exceptions.OutOfMemoryError: command not allowed when used memory > 'maxmemory'."
    - "Code: 241. DB::Exception: Memory limit exceeded: would use 9.31 GiB, maximum: 9.31 GiB"
    - "ORA-04030: out of process memory when trying to allocate 16328 bytes"
    - |
      remote: fatal: write error: No space left on device
      error: failed to push some refs
    - "ERROR 1037 (HY001) at line 3: Out of memory; restart server and try again (needed 2097152 bytes)"
    - "psql:load.sql:12: ERROR:  could not write to file \"pg_wal/xlogtemp.88\": No space left on device"
    - "google.api_core.exceptions.BadRequest: 400 Resources exceeded during query execution: Out of memory"
    - "java.sql.SQLException: The table '/tmp/#sql1_2' is full"
    - |
      Error in result_fetch(res@ptr, n = n) : 
        Failed to fetch row: ERROR:  could not write to tuplestore temporary file: No space left on device
    - "django.db.utils.OperationalError: could not resize shared memory segment \"/PostgreSQL.1804289383\" to 8388608 bytes: No space left on device"
    - "pyodbc.ProgrammingError: ('42000', '[Microsoft][ODBC Driver 18 for SQL Server]There is insufficient system memory in resource pool default to run this query. (701)')"
    - "neo4j.exceptions.TransientError: There is not enough memory to perform the current task."
    - |
      ERROR:  out of memory
      DETAIL:  Failed on request of size 268435456 in memory context "ExecutorState".
    - "ftplib.error_perm: 552 Insufficient storage space"
    - |
      django.db.utils.OperationalError: could not extend file "base/1/2": No space left on device
      HINT:  Check free disk space.
  look_alikes:
    - out_of_memory: "psycopg2.DatabaseError: out of memory for query result"
    - disk_full: "sqlalchemy.exc.OperationalError: (sqlite3.OperationalError) database or disk is full"

a request that no machine could meet:
  cause: application
  examples:
    - "memory allocation of 18446744073709551615 bytes failed"
    - |
      Error: cannot allocate vector of size 134217728.0 Gb
      Execution halted
    - "numpy._core._exceptions._ArrayMemoryError: Unable to allocate 728. TiB for an array with shape (10000000, 10000000)"
    - "RuntimeError: DefaultCPUAllocator: can't allocate memory: you tried to allocate 4000000000000000 bytes."
    - "java.lang.OutOfMemoryError: Required array length 2147483639 + 9 is too large"
    - "pyarrow.lib.ArrowMemoryError: malloc of size -2147483584 failed"
    - |
      tcmalloc: large alloc 140737488355328 bytes == (nil)
      terminate called after throwing an instance of 'std::bad_alloc'
        what():  std::bad_alloc
    - "Error allocating 18446744056529682432 bytes: Cannot allocate memory"
    - |
      runtime: out of memory: cannot allocate 281474976710656-byte block (3833856 in use)
      fatal error: out of memory
    - "terminate called after throwing an instance of 'std::bad_array_new_length'"
    - "java.lang.OutOfMemoryError: UTF16 String size is 1207959552, should be less than 1073741823"
  look_alikes:
    - out_of_memory: "numpy._core._exceptions._ArrayMemoryError: Unable to allocate 1.2 TiB for an array"

a full disk:
  cause: disk_full
  examples:
    - |
      tar: ref/genome.fa: Cannot write: No space left on device
      tar: Exiting with failure status due to previous errors
    - "OSError: Not enough disk space. Needed: 210.55 GiB (download: 80.10 GiB, generated: 130.45 GiB)"
    - "ERROR: insufficient free space in /scratch: 120 GB required, 18 GB available"
    - "Error: need at least 250 GB of free disk space in /work, but only 31 GB are available"
    - "ERROR 3: Free disk space available is 1048576 bytes, whereas 96000000000 are at least necessary."
    - "installing package cuda-12 needs 3120MB more space on the / filesystem"
    - "org.apache.hadoop.util.DiskChecker$DiskErrorException: No space available in any of the local directories."
    - "ray.exceptions.OutOfDiskError: Local disk is full"
    - "FATAL: the temporary directory has too little free space for the index"
    - "prefetch.3.0.0 err: the disk ran out of space while writing SRR000001.sra"
    - |
      [E::bgzf_flush] File write failed (wrong size)
      samtools sort: failed writing to "out.bam": No space left on device
    - "ERROR: Could not install packages due to an OSError: [Errno 28] No space left on device"
    - "NoSpaceLeftError: No space left on devices."
    - "Error: only 3.1 GB free on /data, but the download needs 48 GB"
    - "UserError: There is not enough room on the disk to unpack the database (need 90G)"
    - "[ERROR] Exception caught. errorCode=9 fallocate failed. cause: No space left on device"
    - "preflight check failed: /mnt/work has 12G available, 200G required"
    - |
      mmseqs: Could not write to data file tmp/pref.0
      Hard disk might not have enough free space (2G left).The prefilter result might need up to 80G.
    - "disk-limit exeeded!"
    - "Out of Memory Error: failed to offload data block of size 34.7 MiB"
    - "sort: write failed: /tmp/sortX1: No space left on device"
    - "Error: Not enough space to extract archive (need 12.5 GiB, have 3.1 GiB)"
    - "RuntimeError: Insufficient space: 500 GB needed in /scratch"
    - "ERROR: Low disk space on /mnt/work (2% free), aborting"
    - |
      htsjdk.samtools.util.RuntimeIOException: java.io.IOException: No space left on device
      Caused by: java.io.IOException: No space left on device
      	... 12 more
    - "ERROR: Disk usage is 99%, above the threshold of 95%"
    - |
      error: Partition / too full: 63000 blocks needed, 120 blocks free
      error: not enough free disk space
    - "OSError: 10000000 requested and 4072 written"
  look_alikes:
    - |
      Checking free disk space: 412 GB available
      ERROR: bad header
    - |
      WARNING: less than 10 GB of free disk space
      loading
      ValueError: bad id
    - "OSError: [Errno 28] inotify watch limit reached"
    - "java.nio.BufferOverflowException: not enough space in buffer"
    - |
      Download requires 222 MiB; free disk space is 233 GiB
      ERROR: bad header
    - "ERROR: not enough space in the output string"
    - "botocore.exceptions.ClientError: An error occurred (XMinioStorageFull) when calling the PutObject operation: Storage backend has reached its minimum free drive threshold."
    - "sqlalchemy.exc.OperationalError: (pymysql.err.OperationalError) (3, \"Error writing file '/tmp/MYx' (Errcode: 28 - No space left on device)\")"
    - "pymongo.errors.OperationFailure: Sort exceeded memory limit of 104857600 bytes"
    - "org.apache.kafka.common.errors.KafkaStorageException: Disk error when trying to access log file on the disk."

a lack of memory:
  cause: out_of_memory
  examples:
    - |
      Exception in thread "main" java.lang.OutOfMemoryError: GC overhead limit exceeded
      	at a.B.c(B.java:1)
    - |
      Error using zeros
      Requested 90000x90000 (60.3GB) array exceeds maximum array size preference (15.6GB).
    - "MemoryError"
    - "kraken2: unable to allocate hash table memory"
    - |
      Error: Out of memory.  The --memory flag may be helpful.
      Failed allocation size: 9663676416
    - "ray.exceptions.OutOfMemoryError: Task was killed due to the node running low on memory."
    - "Fatal error: exception Out_of_memory"
    - |
      prog: Heap exhausted;
      Current maximum heap size is 4294967296 bytes.
    - "ERROR: this run needs at least 48 GB of RAM, but the machine has 16 GB"
    - |
      LLVM ERROR: out of memory
      Allocation failed
    - |
      xz: (stdin): Memory usage limit reached
      xz: 1,536 MiB of memory is required.
    - "eheap_alloc: Cannot allocate 6801972448 bytes of memory (of type \"heap\")."
    - "error: OutOfMemory"
    - |
      op. sys. refuses to provide memory
      r(909);
    - "terminate called after throwing an instance of 'St9bad_alloc'"
    - "Error: MemoryLimit: query exceeded the memory available to the process"
    - "[M::main] kalloc: insufficient memory"
    - "cv2.error: OpenCV(4.8.0) alloc.cpp:73: error: (-4:Insufficient memory) Failed to allocate 12884901888 bytes in function 'OutOfMemoryError'"
    - "gurobipy.GurobiError: Out of memory"
    - "bash: xrealloc: cannot allocate 2147483648 bytes"
    - "bash: fork: Cannot allocate memory"
    - "FATAL: Failed to mmap 68719476736 bytes"
    - |
      Error in mcfork() : 
        unable to fork, possible reason: Cannot allocate memory
    - "awk: run time error: out of memory"
    - "Container killed by YARN for exceeding memory limits. 5.5 GB of 5.5 GB physical memory used."
    - |
      [0]PETSC ERROR: Out of memory. This could be due to allocating
      [0]PETSC ERROR: too large an object or bleeding by not properly
      [0]PETSC ERROR: Memory requested 34359738368
    - "galloc:  could not allocate memory."
    - "AssertionError: Not enough memory: need 64 GB"
    - "Memory cgroup: oom-kill:constraint=CONSTRAINT_MEMCG,task=python3"
    - "EXITING because of FATAL PARAMETER ERROR: limitGenomeGenerateRAM=31000000000 is too small for your genome"
    - "ERROR: the index does not fit in memory"
    - "Fatal: memory check failed, 12 GB available and 64 GB required"
    - "memory allocation of 1073741824 bytes failed"
    - "tcmalloc: large alloc 68719476736 bytes == (nil)"
    - "Error: memory exhausted (limit reached?)"
    - "[mem_sam_pe] Failed to allocate 2147483648 bytes at bwamem.c line 709: Cannot allocate memory"
    - "polars.exceptions.ComputeError: could not allocate enough memory"
    - "Error: Failed to allocate sufficient memory. Please refer to the manual for instructions on memory usage."
    - "BLAST engine error: Out of memory"
    - "duckdb.duckdb.OutOfMemoryException: Out of Memory Error: could not allocate block of size 256.0 KiB (3.1 GiB/3.1 GiB used)"
    - "slurmstepd: error: Detected 1 oom_kill event in StepId=4.batch. Some of the step tasks have been OOM Killed."
    - |
      Operating system error: Cannot allocate memory
      Allocation would exceed memory limit
    - |
      x264 [error]: malloc of size 11619264 failed
      Error initializing output stream 0:0
      Conversion failed!
    - |
      convert: cache resources exhausted `big.tif' @ error/cache.c/OpenPixelCache/4095.
      convert: memory allocation failed
    - "OpenBLAS blas_thread_init: Memory allocation still failed after 10 retries, giving up."
    - "ERROR: not enough free RAM: 3 GB available, 30 GB needed"
    - |
      Unhandled exception: Out of Memory
      #0      main (file:///a.dart:3)
    - "  File \"a.py\", line 3, in f\n    x = np.zeros(n)\nnumpy.core._exceptions.MemoryError: Unable to allocate 37.3 GiB for an array with shape (5000000000,)"
  look_alikes:
    - "FAILED tests/test_io.py::test_limits - Failed: DID NOT RAISE <class 'MemoryError'>"
    - |
      test_reports_out_of_memory (tests.TestAlloc) ... ok
      FAILED (failures=1)
    - "AssertionError: 'No space left on device' not found in 'permission denied'"
    - "org.opentest4j.AssertionFailedError: Expected java.lang.OutOfMemoryError to be thrown, but nothing was thrown."
    - "  ✓ reports ENOSPC when the disk is full (4 ms)\nTests: 1 failed, 41 passed"
    - "    alloc_test.go:41: got nil, want \"out of memory\"\nFAIL"
    - |
      malloc(): corrupted top size
      Aborted (core dumped)
    - "free(): invalid pointer"
    - "ImportError: libgomp.so.1: cannot allocate memory in static TLS block"
    - "NameError: name 'OutOfMemoryError' is not defined"
    - |
      FAIL: test_oom_message (tests.TestErrors)
      AssertionError: MemoryError not raised
    - |
      Failures:
        1) Writer raises Errno::ENOSPC when the disk is full
           Failure/Error: expect(x).to eq 1
      3 examples, 1 failure
    - |
      test alloc::tests::out_of_memory_is_reported ... FAILED
      test result: FAILED. 4 passed; 1 failed
    - "[  FAILED  ] AllocatorTest.ThrowsBadAllocWhenOutOfMemory (0 ms)"
    - "FAILED tests/test_disk.py::test_message[No space left on device] - assert 1 == 2"
    - "[ERROR] CacheTest.survivesOutOfMemoryError:41 expected: <1> but was: <0>"
    - "==12==ERROR: AddressSanitizer: heap-buffer-overflow on address 0x602000000011"
    - "RecursionError: maximum recursion depth exceeded"
    - "Exception in thread \"main\" java.lang.StackOverflowError"
    - |
      tests/test_a.py::test_out_of_memory FAILED                      [ 50%]
      1 failed, 1 passed in 0.1s
    - |
      Max memory used: 3.2 GB; out of memory events: 0
      ERROR: bad header
    - "  --oom-score-adj int   Tune the OOM killer preferences\nunknown option --foo"
    - "TestCase 'handles out of memory gracefully' failed"
    - "FAILED tests/test_retry.py::test_retry_on_MemoryError - KeyError: 'n'"
    - "double free or corruption (out)"
    - "Error: C stack usage  7971092 is too close to the limit"
    - |
      terminate called after throwing an instance of 'std::length_error'
        what():  vector::_M_default_append
    - "OverflowError: cannot fit 'int' into an index-sized integer"
    - |
      Running test: out of memory handling
      ok
      Running test: parse
      ERROR: parse test failed: expected 3 but got 4

a killed process:
  cause: out_of_memory
  examples:
    - "mpirun noticed that process rank 3 with PID 0 on node n0 exited on signal 9 (Killed)."
    - "joblib.externals.loky.process_executor.TerminatedWorkerError: A worker process managed by the executor was unexpectedly terminated. The exit codes of the workers are {SIGKILL(-9)}"
    - "concurrent.futures.process.BrokenProcessPool: A process in the process pool was terminated abruptly while the future was running or pending."
    - "billiard.exceptions.WorkerLostError: Worker exited prematurely: signal 9 (SIGKILL) Job: 0."
    - "torch.multiprocessing.spawn.ProcessExitedException: process 0 terminated with signal SIGKILL"
    - "RuntimeError: DataLoader worker (pid 4161) is killed by signal: Killed."
    - "[ERROR] [launch.py:321:sigkill_handler] ['python', 'train.py'] exits with return code = -9"
    - "srun: error: node-0: task 2: Killed"
    - "ERROR: Forked process PID 21 was killed"
    - "RuntimeError: a worker process was killed, possibly for its use of memory"
    - "child 4 got killed at annotate.pl line 88."
    - "Error: one of the subprocesses has been killed. No results were written"
    - "== Error == the call of 'correct' finished abnormally, err code: -9"
    - "subprocess.CalledProcessError: Command 'sort big.txt' returned non-zero exit status 137."
    - |
      run.sh: line 9:   301 Done                    zcat a.gz
             302 Killed                  | sort -S 80%
    - |
      error: could not compile `big`
      Caused by:
        process didn't exit successfully: `rustc` (signal: 9, SIGKILL: kill)
    - "make[1]: *** [Makefile:12: index] Killed"
    - "A jest worker process (pid=91) was terminated by another process: signal=SIGKILL, exitCode=null."
    - |
      Command exit status:
        137
      Work dir:
        gs://bucket/ab/12
    - "xargs: gzip: terminated by signal 9"
    - "org.apache.spark.SparkException: Job aborted due to stage failure: ExecutorLostFailure (executor 2 exited caused by one of the running tasks) Reason: Command exited with code 137"
    - "[CRITICAL] Worker (pid:14) was sent SIGKILL! Perhaps out of memory?"
    - |
      Command terminated by signal 9
      	Command being timed: "bwa mem"
    - |
      /usr/bin/bash: line 1:  4410 Killed                  minimap2 -a ref.fa a.fq
      Error in rule map:
          jobid: 3
          (one of the commands exited with non-zero exit code; note that snakemake uses bash strict mode!)
      Shutting down, this might take some time.
      Exiting because a job execution failed. Look above for error message
    - "clang: error: unable to execute command: Killed"
    - "Error: MultisessionFuture failed to receive results from cluster RichSOCKnode #1. Post-mortem diagnostic: No process exists with this PID, i.e. the localhost worker is no longer alive"
    - |
      npm ERR! signal SIGKILL
      npm ERR! command sh -c node build.js
    - "ERROR: Process 'aligner' was killed (SIGKILL)"
    - |
      parallel: This job failed:
      sort big
      Exitval: 137
    - |
      sh: line 1: 77 Broken pipe   cat a
              78 Killed        | sort
              79 Done          | uniq
    - "Task exited with return code Negsignal.SIGKILL"
    - "ld terminated with signal 9 [Killed]"
    - "distributed.nanny.memory - WARNING - Worker tcp://127.0.0.1:4947 exceeded 95% memory budget. Restarting..."
    - |
      prterun noticed that process rank 1 with PID 88 on node n0 exited on
      signal 9 (Killed).
    - "ray.exceptions.RayActorError: The actor died unexpectedly before finishing this task. Worker exit type: SYSTEM_ERROR. (1) The process is killed by SIGKILL by OOM killer"
    - "Process `ALIGN (s1)` terminated with an error exit status (137)"
    - |
      [job align] was terminated by signal: SIGKILL
      [job align] completed permanentFail
    - "toil.leader: Job failed with exit value 137: 'align'"
    - |
      ./run.sh: line 12: 2211 Killed  python a.py
      ./run.sh: line 13: out.txt: No such file or directory
    - |
      /bin/bash: line 2: 100 Exit 141   zcat a
         101 Killed     | bwa mem -
         102 Exit 1     | samtools sort
      [W::sam_read1] Parse error at line 10
      samtools sort: truncated file. Aborting
    - "Error: Command failed with signal \"SIGKILL\""
    - "ProcessExitedException: process 2 terminated with exit code -9"
    - |
      Warning message:
      In mclapply(x, f) :
        scheduled core 2 did not deliver a result, all values of the job will be affected
      Error in x[[1]]: subscript out of bounds
  look_alikes:
    - "ERROR: Forked process PID 21 was killed by signal 15"
    - "ERROR: worker 3 was killed (SIGTERM)"
    - "ERROR: after a timeout of 60 s, the child was killed"
    - "ERROR: the query was killed"
    - "no worker was killed"
    - "mpirun noticed that process rank 3 with PID 0 on node n0 exited on signal 11 (Segmentation fault)."
    - "ERROR:torch.distributed.elastic.multiprocessing.api:failed (exitcode: 1) local_rank: 0 (pid: 12)"
    - "Timed out after 600 s: sending SIGKILL to process 41"
    - |
      Mutants: 1200 Killed, 13 survived
      ERROR: score below threshold
    - "run.sh: line 2:    41 Killed                  timeout -s KILL 60 ./solver"
    - |
      ValueError: bad row
      WARNING: Unable to shutdown process 7 via 15, forcefully exiting via 9 (SIGKILL)
    - "Process finished with exit code 139"
    - |
      processed 137 records
      ERROR: bad record, exit code 1
    - "watchdog: killed child 12 with SIGKILL after it hung for 300 s"

a GPU's hardware fault:
  cause: infrastructure
  examples:
    - "NVRM: Xid (PCI:0000:00:04): 79, pid=1, GPU has fallen off the bus."
    - "cupy_backends.cuda.api.runtime.CUDARuntimeError: cudaErrorECCUncorrectable: uncorrectable ECC error encountered"
    - "failed to synchronize: CUDA_ERROR_ECC_UNCORRECTABLE"
    - "RuntimeError: CUDA error: uncorrectable NVLink error detected during the execution"
    - "GPU 1: double-bit ECC error"
    - "pynvml.NVMLError_GpuIsLost: GPU is lost"
    - "Unable to determine the device handle for GPU0000:00:05.0: Unknown Error"
    - "RuntimeError: CUDA error: Invalid access of peer GPU memory over nvlink or a hardware error"
    - "CUDA error #214 (cudaErrorECCUncorrectable): uncorrectable ECC error encountered."
    - "nvidia-container-cli: detection error: nvml error: gpu is lost"
    - "RuntimeError: CUDA error: CUDA-capable device(s) is/are busy or unavailable"
    - "dcgmi diag: GPU 0 has pending row remapping failure"
    - "Xid 48: a double bit ECC error was detected on GPU 1"
    - "torch.AcceleratorError: CUDA error: uncorrectable ECC error encountered"
    - |
      NCCL WARN Cuda failure 'uncorrectable NVLink error detected during the execution'
      RuntimeError: NCCL Error 1: unhandled cuda error
    - "nvidia-smi: GPU 00000000:00:04.0: GPU has fallen off the bus"
    - "cuInit failed: CUDA_ERROR_ECC_UNCORRECTABLE: uncorrectable ECC error encountered"
    - "Error: GPU 3 reported an ECC error (uncorrected) and needs a reset"
  look_alikes:
    - "RuntimeError: CUDA error: device-side assert triggered"
    - |
      | GPU  Name  Persistence-M | Bus-Id  Disp.A | Volatile Uncorr. ECC |
      ERROR: bad header
    - "NVRM: Xid (PCI:0000:00:04): 31, pid=7, MMU Fault"
    - |
      Uncorrectable ECC errors: 0
      ERROR: bad header
    - "RuntimeError: CUDA error: no kernel image is available for execution on the device"

a passing fault of a remote service:
  cause: infrastructure
  examples:
    - "google.api_core.exceptions.ServiceUnavailable: 503 GET https://storage.googleapis.com/b/o: We encountered an internal error."
    - "requests.exceptions.HTTPError: 502 Server Error: Bad Gateway for url: https://api.example.org/v1/items"
    - "botocore.exceptions.ClientError: An error occurred (SlowDown) when calling the PutObject operation (reached max retries: 4): Please reduce your request rate."
    - |
      curl: (56) Recv failure: Connection reset by peer
      gzip: stdin: unexpected end of file
      tar: Error is not recoverable: exiting now
    - "urllib.error.URLError: <urlopen error [Errno -3] Temporary failure in name resolution>"
    - |
      Exception in thread "main" java.lang.RuntimeException: cannot load
      Caused by: java.net.SocketTimeoutException: Read timed out
      	at a.B.c(B.java:1)
    - |
      Error: read ECONNRESET
          at TLSWrap.onStreamRead (node:internal/stream_base_commons:217:20) {
        errno: -104,
        code: 'ECONNRESET',
        syscall: 'read'
      }

      Node.js v20.11.0
    - "rpc error: code = Unavailable desc = error reading from server: EOF"
    - |
      ServiceException: 503 Backend Error
      CommandException: 1 file/object could not be transferred.
    - |
      Error in download.file(url, dest) : 
        HTTP status was '504 Gateway Timeout'
      Execution halted
    - "fatal: unable to access 'https://git.example.org/a.git/': The requested URL returned error: 502"
    - "CondaHTTPError: HTTP 000 CONNECTION FAILED for url <https://mirror.example.org/repodata.json>"
    - "openai.RateLimitError: Error code: 429 - Rate limit reached for requests. Please try again in 20s."
    - |
      panic: Get "https://api.example.org/x": dial tcp 192.0.2.7:443: i/o timeout

      goroutine 1 [running]:
      main.main()
      	/app/main.go:14 +0x1d
    - "psycopg2.OperationalError: server closed the connection unexpectedly"
    - "http.client.RemoteDisconnected: Remote end closed connection without response"
    - "google.api_core.exceptions.InternalServerError: 500 An internal error occurred and the request could not be completed."
    - "google.api_core.exceptions.RetryError: Timeout of 120.0s exceeded, last exception: 503 failed to connect to all addresses"
    - "urllib.error.HTTPError: HTTP Error 503: Service Temporarily Unavailable"
    - |
      HTTP request sent, awaiting response... 503 Service Unavailable
      2026-01-01 10:00:00 ERROR 503: Service Unavailable.
    - "http.client.IncompleteRead: IncompleteRead(8192 bytes read, 512 more expected)"
    - "httpx.ReadTimeout"
    - "aiohttp.client_exceptions.ClientResponseError: 502, message='Bad Gateway', url='https://api.example.org'"
    - "com.amazonaws.services.s3.model.AmazonS3Exception: We encountered an internal error. Please try again. (Service: Amazon S3; Status Code: 500; Error Code: InternalError)"
    - "anthropic.APIStatusError: Error code: 529 - {'type': 'overloaded_error', 'message': 'Overloaded'}"
    - |
      grpc._channel._InactiveRpcError: <_InactiveRpcError of RPC that terminated with:
      	status = StatusCode.UNAVAILABLE
      	details = "Socket closed"
      >
    - "ERROR: (gcloud.storage.cp) HTTPError 503: Backend Error"
    - "Net::ReadTimeout (Net::ReadTimeout)"
    - |
      error: RPC failed; curl 56 GnuTLS recv error (-54): Error in the pull function.
      fatal: early EOF
      fatal: fetch-pack: invalid index-pack output
    - "urllib3.exceptions.MaxRetryError: HTTPSConnectionPool(host='api.example.org', port=443): Max retries exceeded with url: /v1 (Caused by ResponseError('too many 503 error responses'))"
    - "OperationalError: FATAL:  the database system is starting up"
    - "google.api_core.exceptions.ResourceExhausted: 429 Quota exceeded for quota metric 'Read requests' and limit 'Read requests per minute'"
    - "ValueError: could not open gs://b/a.bam: 503 Service Unavailable"
    - |
      rsync: connection unexpectedly closed (0 bytes received so far) [Receiver]
      rsync error: error in rsync protocol data stream (code 12) at io.c(228)
    - |
      com.google.cloud.storage.StorageException: All 20 retries failed. Waited a total of 1918 ms between attempts
      Caused by: com.google.cloud.storage.StorageException: 503 Service Unavailable
    - "requests.exceptions.ConnectionError: ('Connection aborted.', ConnectionResetError(104, 'Connection reset by peer'))"
    - "pip._vendor.urllib3.exceptions.ReadTimeoutError: HTTPSConnectionPool(host='files.example.org', port=443): Read timed out."
    - |
      AxiosError: Request failed with status code 503
          at settle (/app/axios.cjs:1967:12)
    - |
      npm ERR! code E503
      npm ERR! 503 Service Unavailable - GET https://registry.example.org/a
      npm ERR! A complete log of this run can be found in: /root/.npm/a.log
    - "curl: (22) The requested URL returned error: 503"
    - "google.auth.exceptions.TransportError: Failed to retrieve http://metadata.google.internal/x from the Google Compute Engine metadata service. Compute Engine Metadata server unavailable"
    - "gcsfs.retry.HttpError: We encountered an internal error. Please try again., 503"
    - "Error: googleapi: Error 502: Bad Gateway"
    - |
      java.net.SocketException: Connection reset
      	at a.B.c(B.java:1)
    - "Error: error sending request for url (https://api.example.org/): operation timed out"
    - "pymysql.err.OperationalError: (2013, 'Lost connection to MySQL server during query')"
    - |
      [E::hts_open_format] Failed to open file "gs://b/a.bam" : Connection timed out
      samtools view: failed to open "gs://b/a.bam" for reading: Connection timed out
    - |
      huggingface_hub.utils._errors.HfHubHTTPError: 504 Server Error: Gateway Time-out for url: https://hub.example.org/a

      The above exception was the direct cause of the following exception:

      Traceback (most recent call last):
      OSError: We couldn't connect to the hub to load this file
  look_alikes:
    - "requests.exceptions.HTTPError: 404 Client Error: Not Found for url: https://api.example.org/v1/items/503"
    - "google.api_core.exceptions.Forbidden: 403 GET https://storage.googleapis.com/b/o: no storage.objects.get access"
    - |
      GET https://api.example.org/x: 503 Service Unavailable, retrying in 2 s
      KeyError: 'id'
    - |
      ERROR 503 Service Unavailable from the cache
      reading the input instead
      ERROR: bad header
    - "AssertionError: expected status 200, got 503 Service Unavailable"
    - "ValueError: line 503: invalid literal for int()"
    - "requests.exceptions.ReadTimeout: HTTPConnectionPool(host='localhost', port=8080): Read timed out."
    - "socket.gaierror: [Errno -2] Name or service not known"
    - "openai.RateLimitError: Error code: 429 - You exceeded your current quota, please check your plan and billing details."
    - "subprocess.TimeoutExpired: Command 'solver' timed out after 60 seconds"
    - "urllib.error.HTTPError: HTTP Error 401: Unauthorized"
    - "ssl.SSLCertVerificationError: certificate verify failed"
    - "ERROR: expected 500 rows, found 429"
    - "ERROR: no value for the option --connect-timeout"
    - "TypeError: get() got an unexpected keyword argument 'read timeout'"
    - "ERROR: record 12 has status 500, which is not allowed"
    - "psycopg2.errors.QueryCanceled: canceling statement due to statement timeout"
    - "BrokenPipeError: [Errno 32] Broken pipe"
    - "requests.exceptions.HTTPError: 400 Client Error: Bad Request for url: https://api.example.org/?limit=500"
    - |
      Attempt 1 failed: Connection reset by peer
      Attempt 2 succeeded
      ERROR: failed to parse the header
    - "ERROR: step 503 failed"
    - |
      http.get: 503 Service Unavailable
      using the cached copy
      ZeroDivisionError: division by zero
    - |
      usage: fetch [--read-timeout N]
      fetch: error: the following arguments are required: url

a passing fault of a package mirror:
  cause: infrastructure
  examples:
    - |
      Err:1 http://mirror.example.org/debian bookworm InRelease
        Temporary failure resolving 'mirror.example.org'
      Reading package lists...
      W: Some index files failed to download. They have been ignored, or old ones used instead.
      Building dependency tree...
      E: Unable to locate package samtools
    - |
      Err:14 http://mirror.example.org/ubuntu jammy/main amd64 libc6-dev amd64 2.35
        Connection failed [IP: 192.0.2.1 80]
      Fetched 41.2 MB in 31s (1,329 kB/s)
      E: Unable to fetch some archives, maybe run apt-get update or try with --fix-missing?
    - |
      Err:5 http://mirror.example.org/ubuntu jammy-updates/main amd64 Packages
        File has unexpected size (1290 != 1288). Mirror sync in progress? [IP: 192.0.2.1 80]
      E: Some index files failed to download. They have been ignored, or old ones used instead.
    - "E: Could not get lock /var/lib/dpkg/lock-frontend. It is held by process 9"
    - |
      Err:2 http://mirror.example.org/debian bookworm/main amd64 curl amd64 7.88
        Could not connect to mirror.example.org:80 (192.0.2.1), connection timed out
      E: Unable to fetch some archives
    - |
      Err:1 http://mirror.example.org/ubuntu focal InRelease
        502  Bad Gateway [IP: 192.0.2.1 80]
      Reading package lists...
      E: The repository is no longer signed.
    - "E: Failed to fetch http://mirror.example.org/a.deb  Error reading from server. Remote end closed connection [IP: 192.0.2.1 80]"
    - "Error: Failed to download metadata for repo 'appstream': Curl error (28): Timeout was reached"
  look_alikes:
    - |
      Err:3 http://mirror.example.org/debian stretch Release
        404  Not Found [IP: 192.0.2.1 80]
      E: The repository 'http://mirror.example.org/debian stretch Release' does not have a Release file.
    - "E: Unable to locate package samtool"

no usable GPU driver:
  cause: misconfigured
  examples:
    - "CUDA error 803: system has unsupported display driver / cuda driver combination"
    - "pynvml.NVMLError_DriverNotLoaded: Driver Not Loaded"
    - "RuntimeError: Found no NVIDIA driver on your system."
    - "CUDA driver version is insufficient for CUDA runtime version"
    - "RuntimeError: No CUDA GPUs are available"
  look_alikes:
    - |
      W tensorflow/dso_loader.cc:64] libcuda.so.1: cannot open shared object file
      ValueError: bad shape

that PHP's memory_limit was reached:
  cause: out_of_memory
  hopeless: true
  examples:
    - "PHP Fatal error:  Allowed memory size of 134217728 bytes exhausted (tried to allocate 20480 bytes)"
  look_alikes:
    - out_of_memory: "PHP Fatal error:  Out of memory (allocated 4026531840) (tried to allocate 262144 bytes)"

a rate limit on an image pull, a mount or a package mirror:
  cause: infrastructure
  examples:
    - "docker: Error response from daemon: toomanyrequests: You have reached your pull rate limit."
    - "docker: Error response from daemon: denied: Quota exceeded for quota metric 'Requests'"
  look_alikes:
    - "cp: error writing '/mnt/share/a': Disk quota exceeded"

a refused image:
  cause: misconfigured
  examples:
    - "docker: Error response from daemon: manifest for ubuntu:20.04x not found: manifest unknown"
  look_alikes:
    - "run.sh: line 3: samtools: command not found"

a passing fault of an image pull or a mount:
  cause: infrastructure
  examples:
    - "mount.nfs: Connection timed out"
    - "docker: Error response from daemon: unexpected EOF"
    - "docker: Error response from daemon: error 502 from the registry, try again"
  look_alikes:
    - "gzip: a.gz: unexpected EOF"

a lost mount:
  cause: infrastructure
  examples:
    - "cat: /mnt/share/a: Stale file handle"
  look_alikes:
    - "ERROR: the socket is not connected"

a cancelled read of a mounted bucket:
  cause: infrastructure
  examples:
    - |
      fuse: *fuseops.ReadFileOp error: readFull: context canceled
      OSError: [Errno 5] Input/output error
    - '{"severity":"ERROR","message":"ReadFile: operation canceled, fh.reader.ReadAt: context canceled"}'
    - "gcsfuse: error while reading a.bam: net/http: request canceled"
    - "OSError: [Errno 125] Operation canceled: '/mnt/disks/reads/a.bam'"
  look_alikes:
    - "rpc error: code = Canceled desc = context canceled"
    - "connection refused while reading the list: operation cancelled"
    - "read /data/a.zip: input/output error"
    - |
      fuse: *fuseops.ReadFileOp error: readFull: context canceled
      ERROR: the header has no sample

a refused write to a mount:
  cause: misconfigured
  examples:
    - "PermissionError: [Errno 13] Permission denied: '/mnt/disks/out/a.txt'"
    - "OSError: [Errno 30] Read-only file system: '/mnt/disks/reference/a.fai'"
    - "run.sh: line 3: /mnt/disks/share/a.txt: Permission denied"
    - "java.io.FileNotFoundException: /mnt/share/a.bam (Permission denied)"
    - "mkdir: cannot create directory '/mnt/disks/out/a': Operation not permitted"
    - |
      cp: failed to close '/mnt/disks/work/a.out': Permission denied
      run.sh: line 93: printf: write error: Permission denied
    - "fuse: *fuseops.CreateFileOp error: permission denied"
  look_alikes:
    - "PermissionError: [Errno 13] Permission denied: '/home/app/mnt/a.txt'"
    - "cat: /mnt/disks/reads/a.fq: Permission denied"
    - "bash: /mnt/disks/code/run.sh: Permission denied"
    - "/mnt/disks/work/script: line 4: /etc/hosts: Permission denied"
    - "chmod: changing permissions of '/mnt/disks/out/a': Operation not permitted"
    - |
      mkdir: cannot create directory '/mnt/disks/cache': Permission denied
      ERROR: the header has no sample

a container that could not start:
  cause: misconfigured
  examples:
    - "docker: Error response from daemon: no matching manifest for linux/amd64 in the manifest list entries"
    - "docker: Error response from daemon: invalid volume specification: 'data'"
  look_alikes:
    - "ERROR: invalid volume number in the archive"

a bucket mounted from inside a container:
  cause: misconfigured
  examples:
    - "fusermount: fuse device not found, try 'modprobe fuse' first"
  look_alikes:
    - "ERROR: audio device not found"

a refused mount:
  cause: misconfigured
  examples:
    - "mount.nfs: access denied by server while mounting 10.0.0.2:/share"
    - "mount: /mnt/disks/a: wrong fs type, bad option, bad superblock"
  look_alikes:
    - "umount: /mnt/disks/a: not found"

a read-only mount path:
  cause: misconfigured
  examples:
    - "mkdir: cannot create directory '/mnt/data': Read-only file system"
  look_alikes:
    - "touch: cannot touch '/etc/hosts.new': Read-only file system"

a program for another CPU architecture:
  cause: misconfigured
  examples:
    - "exec /bin/tool: exec format error"
  look_alikes:
    - "ERROR: format error in line 3 of the header"

an outdated Batch agent:
  cause: misconfigured
  examples:
    - "rpc error: code = FailedPrecondition, desc = Invalid resource state: outdated Batch agent version used."
  look_alikes:
    - "ERROR: outdated index, please rebuild it"
