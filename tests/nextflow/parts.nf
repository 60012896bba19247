// Each task adds its machine to a file in $SHARED, and so knows how often it has started.
def counted(name) {
    "echo \$MACHINE_TYPE >>\$SHARED/${name}; starts=\$(wc -l <\$SHARED/${name})"
}

def preempted() {
    'kill -USR1 $BATCH_EMULATOR_VM; sleep 600'
}

// The samples wait for each other, and are all killed at once unless their machine has grown.
process align {
    tag "${sample}"
    memory { 8.GB * task.attempt }
    disk { 50.GB * task.attempt }
    machineType { task.attempt == 1 ? 'n2-standard-2' : 'n2-highmem-4' }
    errorStrategy { task.exitStatus in 137..140 ? 'retry' : 'terminate' }
    maxRetries 2

    input:
    val sample
    path reads

    output:
    path "${sample}.bam"

    script:
    """
    ${counted("${task.process}-${sample}")}
    until [ \$(ls \$SHARED/${task.process}-* | wc -l) = 6 ]; do sleep 0.5; done
    echo ${sample} \$(cat ${reads}) >${sample}.bam
    [ \$MACHINE_TYPE != n2-standard-2 ] || kill -KILL \$\$
    """
}
