version 1.0

# Every scenario that needs no abort, side by side. $SHARED is a folder of the test's.
workflow failures {
  input {
    Array[Int] gpus_by_shard = [1, 0, 2, 0]
  }
  scatter (shard in range(10)) {
    call align {input: shard = shard, reads = "gs://workflows/reads.txt"}
  }
  scatter (gpus in gpus_by_shard) {
    call may_use_gpus {input: gpus = gpus}
  }
  call forgetful
  call resumes
  call tolerated
  call insatiable
  call stubborn
  call bug
  call fixed_heap
  call fills_disk
  call flaky
  call unwanted
}

task align {
  input {
    Int shard
    File reads
  }
  command <<<
    if [ "$MEM_SIZE $MEM_UNIT" = "4.0 GB" ]; then
      touch "$SHARED/shard-~{shard}"
      until [ "$(ls "$SHARED" | grep -c shard-)" = 10 ]; do sleep 0.5; done
      exit 137
    fi
    cp ~{reads} aligned.txt
    echo "$MEM_SIZE $MEM_UNIT"
  >>>
  runtime {docker: "lab/tool:1"}
  output {
    String memory = read_string(stdout())
    String aligned = read_string("aligned.txt")
    File file = "aligned.txt"
  }
}

task forgetful {
  command <<<
    if [ -e left-behind ]; then echo used; else echo fresh; fi >>"$SHARED/disks"
    touch left-behind
  >>>
  runtime {
    docker: "lab/tool:1"
    preemptible: 3
  }
  output {File calls = "calls.vcf"}
}

task may_use_gpus {
  input {
    Int gpus
  }
  command <<< >>>
  runtime {
    docker: "lab/tool:1"
    gpuCount: if gpus > 0 then gpus else 1
    gpuType: if gpus > 0 then "nvidia-l4" else "none"
  }
}

# It has no output file to miss, so Cromwell's clean-up follows its lack of memory.
task resumes {
  command <<<
    preempt() { kill -USR1 0; }  # its process group is its emulated VM
    save() {
      printf %s "$1" >>steps
      until gsutil cat "$REBATCH_CHECKPOINT" 2>/dev/null | cmp -s - steps; do sleep 0.5; done
    }
    case $REBATCH_ATTEMPT in
      1) save a; printf half-written >steps; exit 137 ;;
      2) save b; preempt ;;
      3) touch steps; sleep 3; preempt ;;
    esac
    cat steps
  >>>
  runtime {
    docker: "lab/tool:1"
    checkpointFile: "steps"
    preemptible: 1
  }
  output {String steps = read_string(stdout())}
}

task tolerated {
  command <<<
    echo nothing to do >report.txt
    exit 3
  >>>
  runtime {
    docker: "lab/tool:1"
    continueOnReturnCode: [0, 3]
  }
  output {String report = read_string("report.txt")}
}

task insatiable {
  command <<<
    echo "$MEM_SIZE"
    echo "std::bad_alloc" >&2
    exit 134
  >>>
  runtime {
    docker: "lab/tool:1"
    continueOnReturnCode: true
  }
  output {String memory = read_string(stdout())}
}

# Without an output to miss, Cromwell would take a 137 for an abort, and not retry it.
task stubborn {
  command <<< exit 137 >>>
  runtime {
    docker: "lab/tool:1"
    maxRetries: 2
  }
  output {File sorted = "sorted.bam"}
}

task bug {
  command <<<
    echo "KeyError: 'sample'" >&2
    exit 4
  >>>
  runtime {docker: "lab/tool:1"}
}

task fixed_heap {
  command <<<
    java() { echo 'Exception in thread "main" java.lang.OutOfMemoryError: Java heap space' >&2; return 1; }
    java -Xmx3g -jar tool.jar
  >>>
  runtime {docker: "lab/tool:1"}
}

task fills_disk {
  command <<<
    if [ "$REBATCH_ATTEMPT" = 1 ]; then
      echo half >rejects.txt
      echo "sort: write failed: 'standard output': No space left on device" >&2
      exit 2
    fi
  >>>
  runtime {docker: "lab/tool:1"}
  output {File? rejects = "rejects.txt"}
}

task flaky {
  command <<<
    if [ "$REBATCH_ATTEMPT" = 1 ]; then
      echo "curl: (22) The requested URL returned error: 503" >&2
      exit 22
    fi
    touch fetched.txt
  >>>
  runtime {docker: "lab/tool:1"}
  output {File fetched = "fetched.txt"}
}

# The test cancels its retry.
task unwanted {
  command <<<
    [ "$REBATCH_ATTEMPT" = 1 ] && exit 137
    echo "$BATCH_JOB_UID" >"$SHARED/run" && mv "$SHARED/run" "$SHARED/unwanted"
    sleep 3600
  >>>
  runtime {
    docker: "lab/tool:1"
    preemptible: 3
    maxRetries: 1
  }
}
