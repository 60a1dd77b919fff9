TEXT ·write(SB), $0-24
	MOVQ fd+0(FP), DI
	MOVQ text_base+8(FP), SI
	MOVQ text_len+16(FP), DX
	MOVL $1, AX
	SYSCALL
	RET
