include { counted; preempted; align; align as realign } from './parts.nf'

process gather {
    publishDir 'results', mode: 'copy'

    input:
    path bams

    output:
    path 'all.txt'

    script:
    """
    ${counted('gather')}
    sort ${bams} >>all.txt
    [ \$starts != 1 ] || { ${preempted()}; }
    """
}

// Its first VM is lost once its outputs are in the bucket.
process unstaged {
    afterScript '[ $(wc -l <$SHARED/unstaged) != 1 ] || { kill -USR1 $BATCH_EMULATOR_VM; sleep 600; }'
    publishDir 'results/unstaged', mode: 'copy'

    output:
    path 'part.*'

    script:
    """
    ${counted('unstaged')}
    touch part.\$starts
    """
}

// Without a scratch folder, Nextflow's own staging replaces the task's script with a link to itself.
process no_scratch {
    scratch false
    errorStrategy 'ignore'

    script:
    counted('no_scratch')
}

// So this one does without staging.
process in_place {
    scratch false
    beforeScript 'nxf_stage() { :; }'
    publishDir 'results/in_place', mode: 'copy'

    output:
    path 'part.*'

    script:
    """
    ${counted('in_place')}
    mkdir chunks
    echo once >>part.all
    touch part.\$starts
    [ \$starts != 1 ] || { ${preempted()}; }
    """
}

// As in nf-core's modules, the heap's size is written into the script.
process heap {
    memory { 4.GB * task.attempt }
    errorStrategy 'retry'
    publishDir 'results', mode: 'copy'

    output:
    path 'heap'

    script:
    """
    ${counted('heap')}
    echo -Xmx${task.memory.toGiga() - 1}g >heap
    if grep -q Xmx3g heap; then
      echo 'Exception in thread "main" java.lang.OutOfMemoryError: Java heap space' >&2
      exit 1
    fi
    """
}

process insatiable {
    errorStrategy { task.attempt < 3 ? 'retry' : 'ignore' }
    maxRetries 2

    script:
    """
    ${counted('insatiable')}
    [ -e \$SHARED/corrected ] || kill -KILL \$\$
    """
}

process shard {
    tag "${number}"
    array 5
    errorStrategy 'ignore'
    publishDir 'results', mode: 'copy'

    input:
    val number

    output:
    path "shard-${number}"

    script:
    """
    ${counted("shard-${number}")}
    echo ${number} >>shard-${number}
    case ${number}:\$starts in
      1:1) ${preempted()} ;;
      2:*) [ -e \$SHARED/corrected ] || { echo "KeyError: 'sample'" >&2; exit 4; } ;;
      3:*) [ \$MACHINE_TYPE != n2-standard-2 ] || kill -KILL \$\$ ;;
    esac
    """
}

workflow {
    reads = file('gs://workflows/data/reads.txt')
    gather(align(channel.of('a'..'f'), reads).collect())
    realign(channel.of('a'..'f'), reads)
    heap()
    insatiable()
    unstaged()
    no_scratch()
    in_place()
    shard(channel.of(0..4))
}
