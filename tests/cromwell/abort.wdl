version 1.0

workflow abort {
  call slow
}

task slow {
  command <<<
    [ "$REBATCH_ATTEMPT" = 1 ] && exit 137
    touch "$SHARED/retrying"
    sleep 3601
  >>>
  runtime {
    docker: "lab/tool:1"
    gpuType: "nvidia-tesla-t4"
    gpuCount: 1
  }
}
