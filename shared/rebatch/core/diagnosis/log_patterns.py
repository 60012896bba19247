"""The words by which each kind of failure is recognised in a log.

These patterns run on RE2, one line at a time, and ignore case. `tests/data/log-messages.yaml` holds examples and
look-alikes of every sign. A line is only looked at if it holds one of `log_tail.KEYWORDS`.
"""

from enum import Enum, auto
from typing import NamedTuple

from rebatch.core.model.verdict import Cause, Memory


class Strength(Enum):
    """What it takes to show that the program survived a sign, and failed for another reason."""

    STRONG = auto()
    """Ordinary output after it, and then a plain bug."""
    WEAK = auto()
    """A plain bug after it."""
    LAST_ERROR = auto()
    """A few lines of ordinary output, a success, or any later error that is not its consequence."""


class Sign(NamedTuple):
    """One kind of failure that a log can show."""

    name: str
    """It completes "the log shows ...", which is the evidence."""
    cause: Cause
    says: tuple[str, ...]
    """The line must match one of these."""
    about: str = ""
    """What the line must also mention, where those words alone could mean something else."""
    unless: str = ""
    """What the line must not mention."""
    fix: str = ""
    memory: Memory = Memory.VM
    hopeless: bool = False
    strength: Strength = Strength.STRONG


def any_of(*patterns: str) -> str:
    return "|".join(patterns)


_GPU_MEMORY = (
    r"\b(cuda|hip|gpu|cupy)(malloc\w*)?\b[\w. :()]*out[ _]?of[ _]?(GPU)?memory|OutOf(GPU|Device)Memory",
    r"out of (gpu|device|video) memory|out of memory (on|in) (the )?(gpu|cuda|device)\b|torch\.OutOfMemoryError",
    r"(insufficient|not enough|(failed|unable) to allocate)( \S+){0,3} (gpu memory|device memory|vram)",
    r"CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation|CU(BLAS|DNN|FFT|SOLVER)_(STATUS_)?ALLOC_FAILED",
    r"OOM when allocating tensor.*gpu|RESOURCE_EXHAUSTED: Out of memory",  # TensorFlow, JAX
)
_SHARED_MEMORY = (
    r"(insufficient|out of|not enough|(unable|failed|not) (to )?(allocate|create|extend|resize)) shared memory",
    r"error.* (creating|extending|allocating) shared memory",
    r"(not enough|insufficient|no|out of) (free )?space.*(/dev/shm|'/psm_)|exceeds /dev/shm",
    r"(/dev/shm|shared memory)\b.* (is full|too small)|(larger|increase|raise|set)\b.* --shm-size",
    r"unable to (write to|open|mmap).* </torch_|worker.* killed by signal: Bus error",  # PyTorch
    r"rank\b.*\b(exit|return) ?code[ :=]+-7\b|\b(exit|return) ?code[ :=]+-7\b.*rank\b",  # SIGBUS, from a launcher
)
_FAILED_TO = r"(cannot|can't|could not|couldn't|unable to|fail(ed)? to|error)"
_ERROR = r"\b(\w*error|fatal|abort\w*|failed|only|but)\b"
_NEEDS = r"\b(need|requir)\w*"
_SIZE = r"\d ?[MGT]i?B?\b"
_ADJECTIVES = r"( (free|available|physical|virtual|system|main|host|heap|process|java|enough|sufficient|more))*"
_MEMORY = (
    r"\bout[ _-]of[ _-]((free|physical|virtual|system|host|heap|process) )?(memory|ram)\b",
    rf"\b(insufficient|not enough|n[o']t have enough|too little|low on|lack of){_ADJECTIVES} (memory|ram)\b",
    rf"{_FAILED_TO} (re)?(alloc(ate|ating)?|reserve|m?map)\b.*\b(memory|bytes?|heap)\b",
    rf"{_FAILED_TO} (re)?allocat(e|ing) [\d.]+ ?[KMGTPE]|large alloc \d+ bytes == \(nil\)",
    r"(memory|heap) (is |was )?exhausted|exhausted.* (heap|memory)\b|\bENOMEM\b|refuses to provide memory",
    r"memory (usage )?limit (was )?(exceeded|reached)",
    r"exceed(s|ed|ing)? (\S+ ){0,3}(memory (limit|available)|available (memory|ram))",
    r"memory allocation (of \d+ bytes )?(\w+ )?(fail|error|problem)|Allocation failed - ",  # Rust, V8, Fortran, htslib
    r"\b(_?Array|Arrow|No)?MemoryError\b|OOM when allocating",  # Python, Ruby
    r"\bOutOf(Direct)?Memory(Error|Exception)?\b|GC overhead limit exceeded",  # Java, Julia, .NET, Zig
    r"bad_alloc\b|\b(m|c|re)alloc(\(.*\))?:? (of .* |has )?(fail|error|returned null)|failed to (m|c|re)alloc",
    r"cannot allocate vector of size|vector memory limit|exceeds maximum array size preference",  # R, MATLAB
    r"oom[-_ ]?kill(er|ed|:| event)|Killed process \d+.*total-vm",  # the kernel, runtimes
    r"(too (many|large|big)|not|n't)\b.* fit in(to)? (the )?(available )?(memory|ram)\b",
    rf"{_ERROR}.*{_NEEDS}.*{_SIZE} (of )?(free )?(memory|ram)\b|{_NEEDS}.*{_SIZE} (of )?(memory|ram)\b.*{_ERROR}",
    rf"{_ERROR}.*\b(memory|ram)\b.*({_NEEDS}.*{_SIZE}|{_SIZE} {_NEEDS})",  # a check before the work starts
    r"limit(BAMsort|GenomeGenerate)RAM.*too small",  # STAR
)
_KILLED = (
    r"(line \d+: |sh: \d+: |^) *\d+ Killed( {2,}|\t|$)|line \d+: +\d+ Killed\b",  # a shell's child or pipeline
    r"(killed|terminated|died|exited|exits|ended|aborted|crashed|failed|stopped|received|caught)\b.{0,40}"
    r"\b(sig(nal)?( number)?[ :=(]*9|SIGKILL)\b",
    r"signal[ :=]+(killed|kill\b|9, SIGKILL|SIGKILL)|\bsignal 9 \((SIG)?KILL|Killed (\(signal 9\)|signal terminated)",
    r"(exit(ed|s)?|return(ed)?|status)[ _]?(with )?(exit )?(status|codes?|val(ue)?)? ?[:=]? *[(\[`']?(137|-9)\b",
    r"abnormally\b.{0,20}\bcode[ :=]+-9\b",
    r"\] (Error 137|Killed)\b|\S: Killed\.?$|\bSIGKILL\(-9\)",  # make, Slurm, compilers, joblib
    r"KilledWorker|TerminatedWorkerError|BrokenProcessPool|WorkerLostError|WorkerCrashedError",  # Python's pools
    r"worker.* exceeded \d+% memory budget|worker.* (died unexpectedly|unexpectedly (died|terminated)|no longer alive)",
    r"\b(fork(ed)?|child|worker|sub-?process)(ren|e?s)?\b.{0,40} (was|were|got|been) (unexpectedly )?killed"
    r"([.!]? *$|[.!] |\W+(unexpectedly|possibly|probably|perhaps|by the (kernel|os|system))\b| at \S+ line \d)",
    r"scheduled cores? .* did not deliver",  # R
)
_NOT_FOR_MEMORY = any_of(  # killed on purpose, or by another signal
    r"\btime(d)?[ -]?out|time limit|deadline|\bsending\b|forcefully|\bby (the )?user\b|cancel|\bhung\b|watchdog",
    r"SIGSEGV|segmentation|SIGABRT|SIGBUS|SIGILL",
    r"\b(no|if|when|idle) (a |the )?(fork|child|worker|sub-?process)",
)
_KINDS_OF_SPACE = r"(free |available |temporary |scratch )*"
_SPACE = rf"{_KINDS_OF_SPACE}(dis[ck]|storage|(space|room) (on|in|left|available|at|under)|free space)"
_DISK = (
    r"no (more )?space (left )?(on (the )?(device|disk)|available)|\bENOSPC\b|\b(errno|os error)[ =:]*28\b",
    r"\b(disk|file ?system|device|volume|partition) (is )?full\b|\b(Storage|Disk|SQLITE_)Full(Error|Exception)?\b",
    r"\bout ?of ?(disk|(free )?space\b|storage)|storage exhausted while",
    rf"(not enough|insufficient|no more|n[o']t have (enough|sufficient)|too little|lack of) {_SPACE}",
    r"disk space (is )?(too low|insufficient|exhausted)|disk[- ]limit exc?eeded|max_temp_directory_size",
    rf"{_ERROR}.*(low (on )?disk space|disk usage.* (above|exceeds|over) )|OSError: \d+ requested and \d+ written",
    rf"{_ERROR}.*(disk|space|\s/\w).*({_NEEDS}.*{_SIZE}|{_SIZE} {_NEEDS})",  # a check before the work starts
    rf"{_ERROR}.*{_NEEDS}.*{_SIZE}.*(disk|space|free (on|in) /)|{_NEEDS}.*{_SIZE}.*(disk|space).*{_ERROR}",
    r"(free|available) (dis[ck] )?space\b.*\b(necessary|less than|below)\b",
    r"needs \d+ ?[KMG]B (more space )?on the .* filesystem",
    r"does not agree with the actual size on disk|failed to offload data block",  # STAR, DuckDB
)
_NOT_A_DISK = any_of(
    r"\b(in|on) (the )?(\w+[ _])?(buffer|string|queue|array|list|table|stack)\b",
    r"\d ?\w+ of (free )?(memory|RAM)\b|heap space",
)
_SERVER = any_of(
    r"psycopg|asyncpg|pg8000|postgres|\bpsql|\bPG::|\bpq: |(?-i:ERROR):  \w|could not extend file",  # PostgreSQL
    r"SQLSTATE|SqlException|SQL Server|[oj]dbc|django\.db|mysql|mariadb|^ERROR \d+ \(\w+\)|\bORA-\d",
    r"\bredis\b|\b(py)?mongo|elasticsearch|opensearch|DB::Exception|clickhouse|cassandra|neo4j",
    r"trino|presto|snowflake|bigquery|during query execution",
    r"^remote: |ftplib|\b(http|status|code|error)[ :=]*(500|507)\b|\b507 Insufficient",
    r"(remote|server) (error|said|replied|responded|returned)|on the (remote|server)",
)
_CLIENT = r"for query result|client ran out|Java heap space|GC overhead|\bMemoryError|\berrno |database or disk is full"
_GPU_FAULT = (
    r"uncorrectable (ECC|NVLink) error|ECC_?UNCORRECTABLE|NVLINK_?UNCORRECTABLE",
    r"ECC error.*uncorrect|double.bit ECC error|or a hardware error",
    r"GPU_?\s?is_?\s?lost|fallen off the bus|GPU requires reset|Unable to determine the device handle for GPU",
    r"row remap\w* (failure|failed|error)|CUDA-capable device.* busy or unavailable|cudaErrorDevicesUnavailable",
    r"\bXid\b( \(.*\))?:? (48|6[234]|74|79|9[245]|119|120)\b",  # the driver's codes for faults of hardware
)
_NO_GPU_DRIVER = (
    r"could not select device driver|nvidia-container-cli: |Found no NVIDIA driver|NVIDIA-SMI has failed",
    r"CUDA driver version is insufficient|NVIDIA driver on your system is too old|no CUDA-capable device",
    r"lib(cuda|nvidia-ml)\.so[.\d]*: cannot open|No CUDA GPUs are available|/dev/nvidia\w*.*no such file",
    r"Driver/library version mismatch|unsupported display driver|NVML.*Driver ?Not ?Loaded",
)
_PULL = any_of(
    r"\bdocker: |response from daemon|\bcontainerd\b|\b(ctr|nerdctl|podman|crictl): ",
    r"pull(ing)? (and unpack )?(the )?image|image pull|failed to resolve reference|\btoomanyrequests: ",
)
_MOUNT = r"gcsfuse|mountWith(Args|Conn|StorageHandle)|daemonize\.Run|fusermount|\bmount(\.nfs4?|\.fuse|\.lustre)?: "
_PACKAGES = r"^(E|Err)(:\d*)? |^W: Failed to fetch|\bapt(-get)?: |\bdpkg\b"
_THROTTLED = any_of(
    r"too ?many ?requests|rate[ _]?limit(ed|.? ?(exceeded|reached|error))|pull rate limit",
    r"\(SlowDown\)|Throttling(Exception|\))|quota exceeded.* per (minute|second)",
)
_PASSING_STATUS = r"(408|429|50[0234]|529)"
_SERVICE_FAULT = (
    rf"(\bhttp(/[\d.]+| ?error| status)?|(status|response|error)[ _]?code|googleapi: error|exception)"
    rf"( was)?[ :='\"(]+{_PASSING_STATUS}\b",
    rf"(http|url|request|server|response|service)\b.*"
    rf"\b(status|returned|responded)( error| with)?[ :=]+{_PASSING_STATUS}\b",
    rf"\b{_PASSING_STATUS}\W{{1,3}}(server error|error responses?|internal|backend|GET|PUT|POST)\b",
    r"internal ?server ?error|bad ?gateway|serv(ice|er) ?(is )?(currently |temporarily )?unavailable",
    r"gateway ?time-?out|\bbackend ?error|\.DeadlineExceeded\b",
    r"(code|status)\W+(StatusCode\.)?(unavailable|deadline_?exceeded)|UNAVAILABLE: ",
    r"encountered an internal error|try again later",
    r"(server|service) is (busy|overloaded)|database system is (starting up|shutting down|in recovery)",
)
_NETWORK_FAULT = (
    r"connection (was |unexpectedly )?(reset|aborted|broken|closed|timed out)|ConnectionResetError",
    r"\bE(CONNRESET|TIMEDOUT|AI_AGAIN)\b|socket hang up|curl(:| error)? \(?(18|28|52|55|56|92)\b|HTTP 000",
    r"(server|remote( end| host)?|peer) (unexpectedly )?(closed|terminated) (the )?(connection|handshake)",
    r"(\bread|\bconnect|handshake|i/o|socket) ?time(d )?out|Client\.Timeout|https?://.* timed out|lost connection to",
    r"temporary failure (in name resolution|resolving)|server misbehaving",
    r"IncompleteRead|ServerDisconnected|EOF occurred in violation of protocol|remote end hung up unexpectedly",
)
_SETUP_FAULT = (  # from a program that only fetches or mounts, even these plain words mean a passing fault
    *_SERVICE_FAULT,
    *_NETWORK_FAULT,
    r" timed? ?out\b|deadline exceeded|unexpected EOF|: EOF|connection (refused|closed|failed)|could not connect",
    rf"(error|code)[ :=]*{_PASSING_STATUS}\b|internal error|unavailable|temporary failure|try again",
)
_LASTING = (
    r"denied|unauthori[sz]ed|unauthenticated|forbidden|not found|no such|does ?n[o']t exist|unknown|invalid",
    r"error:? 40[0134]\b|no matching manifest|bad option|wrong fs type|not permitted|read-only",
)
IMAGE_FIX = "Check the image's name and tag, that the job's service account may read it, and the container's options."
SHARED_MEMORY_FIX = "Give the container more shared memory: add --shm-size to its options."

IMPOSSIBLE_REQUEST = Sign(
    "a request that no machine could meet",
    Cause.APPLICATION,
    (
        r"array size exceeds VM limit|Required array (length|size).* too large",
        r"String size is \d+, should be less|alloc\w* (of )?(size )?-\d",
    ),
    fix="No machine has the memory that the program asked for: look for a corrupt input or a miscalculated size.",
)

REFUSED = r"permission denied|read-only file system|operation not permitted"
_UNDER_MNT = r"(^|[^\w/.])/mnt/"
REFUSED_WRITE = Sign(
    "a refused write to a mount",
    Cause.MISCONFIGURED,
    (
        rf"{_UNDER_MNT}[^\s:]*[^/:]*:? (\[\w+ \d+\] |\()?({REFUSED})|({REFUSED})[^/]*{_UNDER_MNT}",
        rf"(write error|close failed|failed to close).*({REFUSED})",  # a local disk refuses when the file is opened
        r"\b(Create|Write|Flush|Sync)File(Op)?\b.*(permission denied|Error 403)|\bMkDir(Op error|: permission denied)",
    ),
    unless=any_of(
        r"\b(cat|ls|head|tail|grep|find|du|zcat): |\bread(ing)?[ :]|for input|(cannot|can't) (access|stat)",
        r"\bexec|interpreter|\.(sh|py|pl|R)'?: permission denied|/bin/[\w.-]+: permission denied|publickey",
        r"chmod|chown|utime|preserv|(chang|sett)ing (permissions|ownership|times)",  # buckets refuse these, harmlessly
    ),
    fix="Let the job's service account and the container's user write to the volume, and do not mount it read-only.",
    strength=Strength.LAST_ERROR,
)

LOG_SIGNS = (
    Sign(
        "a lack of GPU memory",
        Cause.OUT_OF_MEMORY,
        _GPU_MEMORY,
        memory=Memory.GPU,
        hopeless=True,
        fix="The GPU's own memory ran out: use smaller batches, or a GPU with more memory.",
    ),
    Sign(
        "another system's lack of memory or disk",
        Cause.APPLICATION,
        (*_MEMORY, *_DISK, *_SHARED_MEMORY),
        about=_SERVER,
        unless=_CLIENT,
        fix="The server that the task called ran out, not the task's VM: give that server more, or ask less of it.",
    ),
    Sign("a lack of shared memory", Cause.MISCONFIGURED, _SHARED_MEMORY, fix=SHARED_MEMORY_FIX),
    IMPOSSIBLE_REQUEST,
    Sign(
        "a full disk",
        Cause.DISK_FULL,
        _DISK,
        unless=_NOT_A_DISK,
    ),
    Sign(
        "that PHP's memory_limit was reached",
        Cause.OUT_OF_MEMORY,
        (r"Allowed memory size of \d+ bytes exhausted",),
        memory=Memory.HEAP,
        hopeless=True,
        fix="PHP's memory_limit is the same on a larger machine: raise it, or set it to -1.",
    ),
    Sign("a lack of memory", Cause.OUT_OF_MEMORY, _MEMORY),
    Sign("a killed process", Cause.OUT_OF_MEMORY, _KILLED, unless=_NOT_FOR_MEMORY, strength=Strength.WEAK),
    Sign("a GPU's hardware fault", Cause.INFRASTRUCTURE, _GPU_FAULT, unless=r"errors?( count)? *[:=] *(0|N/A)\b"),
    Sign(
        "no usable GPU driver",
        Cause.MISCONFIGURED,
        _NO_GPU_DRIVER,
        fix="Give the job a GPU, set installGpuDrivers in allocationPolicy.instances, "
        "and use an image whose CUDA libraries suit that driver.",
    ),
    Sign(
        "a rate limit on an image pull, a mount or a package mirror",
        Cause.INFRASTRUCTURE,
        (_THROTTLED, r"quota exceeded"),
        about=any_of(_PULL, _MOUNT, _PACKAGES),
    ),
    Sign(
        "a refused image",
        Cause.MISCONFIGURED,
        (r"denied|manifest unknown|not found|invalid reference|unknown flag",),
        about=any_of(_PULL, r"pull access denied|manifest unknown|invalid reference format"),
        fix=IMAGE_FIX,
    ),
    Sign(
        "a passing fault of an image pull or a mount", Cause.INFRASTRUCTURE, _SETUP_FAULT, about=any_of(_PULL, _MOUNT)
    ),
    Sign(
        "a passing fault of a package mirror",
        Cause.INFRASTRUCTURE,
        (*_SETUP_FAULT, r"Could not get lock|Unable to acquire the dpkg|Hash Sum mismatch|Mirror sync in progress"),
        about=_PACKAGES,
    ),
    Sign(
        "a lost mount",
        Cause.INFRASTRUCTURE,
        (r"transport endpoint is not connected|stale (NFS )?file handle|nfs: server .* not responding",),
    ),
    Sign(
        "a cancelled read of a mounted bucket",
        Cause.INFRASTRUCTURE,
        (r"(context|operation|request) (was )?cancell?ed|interrupted system call",),
        about=rf"\b(gcs)?fuse.*read|read.*\b(gcs)?fuse|\bReadFile(Op)?:|(errno 125|\bread).*{_UNDER_MNT}",
        strength=Strength.LAST_ERROR,
    ),
    Sign("a container that could not start", Cause.MISCONFIGURED, _LASTING, about=_PULL, fix=IMAGE_FIX),
    Sign(
        "a bucket mounted from inside a container",
        Cause.MISCONFIGURED,
        (r"fuse device not found|/dev/fuse: ",),
        fix="Mount the bucket as one of the job's volumes, not from inside the container.",
    ),
    Sign(
        "a refused mount",
        Cause.MISCONFIGURED,
        _LASTING,
        about=_MOUNT,
        fix="Check the volume's path and mountOptions, and that the job's service account may use it.",
    ),
    Sign(
        "a read-only mount path",
        Cause.MISCONFIGURED,
        (r"mkdir.*/mnt/.*read-only file system",),
        fix="Put the volume's mountPath under /mnt/disks, and write only to volumes that are writable.",
    ),
    REFUSED_WRITE,
    Sign(
        "a program for another CPU architecture",
        Cause.MISCONFIGURED,
        (r"exec format error",),
        fix="Build the program for the machine's CPU architecture.",
    ),
    Sign(
        "an outdated Batch agent",
        Cause.MISCONFIGURED,
        (r"outdated Batch agent",),
        fix="Use a current Batch image, or rebuild the custom VM image without its old Batch agent.",
    ),
    Sign(
        "a passing fault of a remote service",
        Cause.INFRASTRUCTURE,
        (*_SERVICE_FAULT, *_NETWORK_FAULT, _THROTTLED),
        unless=r"localhost|127\.0\.0\.1|\[::1\]|billing|insufficient_quota|per day|daily|certificate",
        strength=Strength.LAST_ERROR,
    ),
)
"""For each line, the first sign that matches decides."""

LOOK_ALIKES = any_of(
    r"inotify|file watchers|watch limit|ENOSPC.*\bwatch\b|\b(semget|sem_open|shmget|msgget)\b",  # not a disk's ENOSPC
    r"\b(if|when|in case|to avoid|to prevent) (you|it|the \w+|an?|running)\b[\w ]*(out of|not enough|disk full)",
    r'oom[-_ ]?kill\w*"?[ :=]+(false|0)\b|oom[-_]kill[-_]disable|\b(no|not|never) (an? )?(out of memory|oom)',
    r"(out of memory|oom)[\w ]*[:=] *0\b|^\s+--?[a-z][\w-]* ",  # a count of none, or a line of --help
    r"\bGC ?\(.*Allocation Failure|static TLS block|\bumount: |Start gcsfuse|gcsfuse [\w ]*(flags|config)\b",
    # A test, or a mistake in the source, that names an error.
    r"""Assertion(Failed)?Error\b.*(['"<]|[=!]=|\b(expected|should|must)\b)""",
    r"^\s*\d+\) |\b(raises|throws|handles|should (not )?(raise|throw|fail|report|retry))\b",
    r"\bassert\w*[.(]|\bassert |DID NOT RAISE|not raised|\bexpected\b.*\b(but|got|to)\b|\bwant:? ",
    r"^\s*(Expected|Received)\b[\w ]*:|^\s*([✓✔✕✗●]|(not )?ok \d|--- (FAIL|PASS)|=== RUN)",
    r"\.\.\. (ok|FAIL|FAILED)$|\bPASSED\b",
    r"\b(running|starting) test|^\W*test(ing|case)?\b.{0,3}[:'\"]",
    r"_test\.go:\d+: |\b(Name|Import|Attribute|Syntax|Type|Key)Error: ",
)
"""Lines that use a sign's words and report no such failure."""

SOURCE = r"^\++ |^[>E]?\s*(except|catch|rescue|raise|throw|if|with|echo|grep)\b"
"""A shell's trace, or a line of source that a traceback quotes."""

CONTINUED = r"^Err:?\d* \w+://\S+ |^Error( in .*)? ?: *$|panicked at .*:$|^Command exit status:$"
"""apt, R, Rust and Nextflow give the reason for an error on the line after these."""

WARNING = r"warn(ing)?\b|^W\d{4} |: W \w+/|^W(:| \w+/)|\[W::"
"""Before a sign's words, this marks it as survived."""

FATAL_WARNING = r"NCCL WARN"
"""A library that words its errors as warnings."""

SUCCESS = r"\b(succeeded|successful(ly)?|reconnected|resumed)\b"
"""After a remote service's fault, this shows that the program got past it."""

HANDLED = any_of(
    r"\b(retrying|will retry|retry(ing)? (in|after) \d|falling back|ignor(ed|ing)|continuing|recovered|skipping)\b",
    r"\bnon-?fatal\b",
)

BUG = any_of(
    r"\b(Key|Index|Name|Type|Value|Attribute|Assertion|Syntax|Import|ModuleNotFound|ZeroDivision|Reference)Error\b",
    r"\b(NullPointer|NullReference|IllegalArgument|\w*OutOfBounds)Exception\b",
    r"command not found|unrecognized (argument|option)|syntax error|index out of range",
)
"""Errors that a lack of resources does not explain."""

PLAIN_ERROR = any_of(
    r"segmentation fault|illegal instruction|bus error|assertion.* failed|core dumped|unbound variable",
    r"no such file|(command|: ) ?not found|permission denied| at \S+ line \d+\.$",
)
"""The system's own words for what went wrong."""

_HUMP = r"([A-Z][a-z]+)"
_BAD_HUMP = (
    r"(Bad|Denied|Exceeded|Expired|Failed|Failure|Illegal|Invalid|Mismatch|Missing|No|Not|Timeout|Unknown|Wrong)"
)
STATED_ERROR = any_of(
    r"\w(Error|Exception)(\$\w+)?(:|$| [(\[]|\)| in )|\b(error|fatal|panic|exception)\b|panicked at",
    r"^E: |^terminate called|^[\w.]*\.(error|exception|exc)s?\.\w+: |^ *what\(\): |^\s*caused by\b",
    r"(?-i:\b(ERRO|CRITICAL|SEVERE)\b|\bERR!|^[EF]\d{4} |: [EF] \S+:\d+\])|\[E::",  # loggers' other marks of an error
    r"(?-i::\d+:in .*\([A-Z][a-z]+[A-Z][A-Za-z]*\)$)",  # a place in the source, a message and a class
    rf"(?-i:^([a-z]\w*\.)+{_HUMP}{{2,}}: |^{_BAD_HUMP}{_HUMP}+: |^{_HUMP}+{_BAD_HUMP}{_HUMP}*: )",  # a class
    PLAIN_ERROR,
)
"""A line that is marked as an error."""

VAGUE_ERROR = any_of(
    r"\b(fail(ed|ure)?|cannot|can't|could not|couldn't|unable to|invalid|missing|not found|denied|abort\w*)\b",
    r"(\bnot|n't) (exist|valid|supported|permitted)\b|\bmust (be|have|not)\b",
    r"\b(unexpected|unrecogni[sz]ed|unsupported|undefined|malformed|corrupt(ed)?|truncated)\b",
    rf"(?-i:^{_HUMP}{{2,}}: \S+ [a-z]+ )",  # perhaps a class, and a sentence
)
"""Words that errors use, and ordinary output sometimes does."""

BAD_ENDING = r"\b(exit(ed|s)?|return(ed)?)[ _]?(with )?(code|status)[ :=]*-?[1-9]|\bdied\b|\bby signal\b"
BY_SIGNAL = r"(?-i:\bSIG[A-Z]{3,4}\b)|\bsignal:? \d|(code|status|ret|value)[ :=]*(-\d|13\d|14[0-3])\d?\b"
"""An ending that says more than that the program failed."""

CHAINED = r"(above|another|following) exception"

NO_ERROR = any_of(CHAINED, r"^\W*(note|hint|help|usage):|\[0x[0-9a-f]+\]$|^\s*(\^|(public |export )?class \w)")
"""Lines that report no error, whatever words they use."""

HARMLESS_WORDS = r"\b(0|no|without) errors?\b|\berrors?[ _-](rates?|correct\w*|bars?|models?|file)\b"

ADVICE = any_of(
    r"^\W*(please )?(see|check the log|refer to|report|re-?run|run with|try|for (more|further)|to (see|debug|enable)) ",
    r"\bto (print|see|show|get) (the|a) (full )?(stack ?trace|traceback)|^(\S+ ){0,3}(complete|full) log\b",
    r"^\S+://\S+\s*$",
)
"""What follows an error, and tells the reader where to find more."""

CHATTER = r"(?-i:\b(INFO|DEBUG|TRACE|NOTE)\b|^I\d{4} )|\[(info|debug)\]|level=(info|debug)"
"""Before an error's words, this shows that the program thought little of it."""

RELAYED_ERROR = any_of(
    r"CalledProcessError|ChildFailedError|non-?zero exit|(exit(ed|ing|s)?|quit)\b.* (status|code)|\] Error \d+",
    r"\breturn(ed)?\b.*\b(status|code)\W+[12]?\d?\d\b|returned \d+ exit status|(finished|ended) abnormally|job failed:",
    r"(above|previous) error|Execution halted|^Aborted|\bexit ?code[ :=]*-?\d+\W*(\w+: |$)|did not complete",
    r"error is not recoverable|^\W*(fatal )?error\W*(exiting)?\W*$",
    r"\b\d+ (failed|errors?)( generated| found| in \d|[,;.]|\W*$)",
)
"""A line that only reports that something before it failed."""

POINTER = (
    r"\b(please|see|check|look|refer|consult|re-?run|for (more|further))\b.*\b(log|above|below|detail|info|help).*"
)
"""The end of a line, which sends the reader elsewhere."""

FATAL = r"\b(fatal|panic\w*|(unhandled|uncaught) exception|terminate called|core dumped)\b"
"""No program goes on from such an error."""

HEADING = r":\s*$|^\W*(fatal )?(error|exception)\W*$"
"""Its message is on the next line."""

DETAIL = r"^\W*(reason|details?|cause|message|msg|solution)\b ?:|^\s*([!*>\x{2716}\x{d7}\x{2139}]|E ) *\pL"
"""A line that goes on with the error above it, though it is not indented."""

DECORATION = r"^\PL*$|^\s*\.\.\. \d+ |^\s*(\d+: |(?-i:at |STACK ))|^\s*\d* \|"
"""A rule, a caret, a numbered line of source, or a stack frame of a rarer form."""

CONSEQUENCE = any_of(
    RELAYED_ERROR,
    r"input/output error|\bi/?o error|operation cancell?ed",
    r"fail|could ?n[o']t|cannot|unable to|giving up|gave up|retr(y|ies)|unexpected (end|EOF)|early EOF|truncated",
    r"download|upload|fetch|transfer|request|connect|http|network|socket|stream|\bat \S+ \(",
)
"""After a remote service's fault, errors with these words are taken to follow from it."""

AFTERMATH = any_of(
    r"^\s|^[#*=})\]-]|^[0-9a-f]{8}|\.\w+\(.*\)$|^ *\d+: 0x",  # stack traces and banners
    r"error|exception|traceback|fail|fatal|abort|kill|exit|caused by|halted|terminat|shut|clean|remov|delet",
)
"""What a dying program goes on to print. Any other line shows that it carried on."""

HEAP_FULL = r"Java heap space|GC overhead limit|JavaScript heap out of memory"
HEAP_OPTION = r"(-Xmx|-XX:MaxHeapSize=|--max[-_]old[-_]space[-_]size[= ])"
"""The options that limit such a heap, whatever memory the machine has."""
