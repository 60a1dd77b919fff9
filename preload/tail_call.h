// Interposing a function that returns more than once, and so can have no frame of ours below it.
#pragma once

// Defines `name`, which calls the C function `prepare`, and jumps to the address that it gives.
// The first two arguments are passed on.
#if defined(__x86_64__)
#define SDP_JUMP_AFTER(name, prepare)                                              \
    asm(".pushsection .text\n.globl " #name "\n.type " #name ", @function\n" #name \
        ":\n"                                                                      \
        "endbr64\npush %rdi\npush %rsi\nsub $8, %rsp\ncall " #prepare              \
        "\n"                                                                       \
        "add $8, %rsp\npop %rsi\npop %rdi\njmp *%rax\n"                            \
        ".size " #name ", .-" #name "\n.popsection")
#else
#define SDP_JUMP_AFTER(name, prepare)                                              \
    asm(".pushsection .text\n.globl " #name "\n.type " #name ", %function\n" #name \
        ":\n"                                                                      \
        "hint 34\nstp x29, x30, [sp, -32]!\nstp x0, x1, [sp, 16]\nbl " #prepare    \
        "\n"                                                                       \
        "mov x16, x0\nldp x0, x1, [sp, 16]\nldp x29, x30, [sp], 32\nbr x16\n"      \
        ".size " #name ", .-" #name "\n.popsection")
#endif
