process idle {
    input:
    val number

    script:
    "echo ${number}"
}

workflow {
    idle(channel.of(1..150))
}
