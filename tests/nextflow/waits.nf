include { counted; preempted } from './parts.nf'

// Task 0 of each process loses its first VM. Each task then waits until the test lets it end.
def waiting(name, number) {
    """
    ${counted("${name}-${number}")}
    [ ${number}:\$starts != 0:1 ] || { ${preempted()}; }
    touch \$SHARED/waiting-${name}-${number}
    [ -e \$SHARED/go ] || sleep 3602
    echo ${number} >>${name}-${number}
    """
}

process single {
    tag "${number}"
    publishDir 'results', mode: 'copy'

    input:
    val number

    output:
    path 'single-*'

    script:
    waiting('single', number)
}

process arrayed {
    array 2
    publishDir 'results', mode: 'copy'

    input:
    val number

    output:
    path 'arrayed-*'

    script:
    waiting('arrayed', number)
}

workflow {
    single(channel.of(0, 1))
    arrayed(channel.of(0, 1))
}
