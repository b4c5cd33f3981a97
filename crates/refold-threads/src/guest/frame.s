// `frame.rs` documents these routines, and has the layout of a frame.

.irp name, enter, return, returned, cut_in, thread, finish, invoke, run, stack
.globl refold_\name
.hidden refold_\name
.endr

// The top of this thread's stack in the runtime, or zero.
.pushsection .tbss, "awT", @nobits
.balign 8
refold_stack: .zero 8
.popsection

refold_finish:
    mov r11d, {finish}
    jmp refold_enter

refold_returned:
    push 0
    mov r11d, {returned}

refold_enter:
.irp register, r15, r14, r13, r12, rbp, rbx, rax, r9, r8, rcx, rdx, rsi, rdi, r11, 0
    push \register
.endr
    stmxcsr [rsp]
    fnstcw [rsp + 4]
    sub rsp, 128
.irp n, 0, 1, 2, 3, 4, 5, 6, 7
    movups [rsp + 16 * \n], xmm\n
.endr
    mov rdi, rsp
    mov rax, [rip + {worker}]
    test rax, rax
    jnz .Lback_to_worker
    mov rbx, [rip + refold_stack@gottpoff]
    mov rbx, fs:[rbx]
    test rbx, rbx
    jz .Lstray
    cmp byte ptr [rbx], 0
    jne .Lstray
    mov byte ptr [rbx], 1
    mov rsp, rbx
    call {arrive}
    mov rsp, rax
    mov byte ptr [rbx], 0

.Lrestore:
.irp n, 0, 1, 2, 3, 4, 5, 6, 7
    movups xmm\n, [rsp + 16 * \n]
.endr
.irp n, 8, 9, 10, 11, 12, 13, 14, 15
    pxor xmm\n, xmm\n
.endr
    ldmxcsr [rsp + 128]
    fldcw [rsp + 132]
    add rsp, 136
    xor r10d, r10d
.irp register, r11, rdi, rsi, rdx, rcx, r8, r9, rax, rbx, rbp, r12, r13, r14, r15
    pop \register
.endr
    jmp r11

refold_return:
    ret

.Lstray:
    mov rbx, rsp
    and rsp, -16
    call {stray}
    mov rsp, rbx
    jmp .Lrestore

refold_invoke:
.irp register, r15, r14, r13, r12, rbp, rbx, r9
    push \register
    xor \register, \register
.endr
    call r8
.irp register, r9, rbx, rbp, r12, r13, r14, r15
    pop \register
.endr
    ret

refold_run:
.irp register, r15, r14, r13, r12, rbp, rbx
    push \register
.endr
    mov [rip + {worker}], rsp
    mov rsp, rdi
    fninit
    jmp .Lrestore

.Lback_to_worker:
    mov rsp, rax
    mov rax, rdi
.irp register, rbx, rbp, r12, r13, r14, r15
    pop \register
.endr
    ret

refold_cut_in:
    // Past the red zone, and without changing the flags.
    lea rsp, [rsp - 128]
    push qword ptr [rip + {cut}]
    pushfq
    cld
.irp register, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11, rbx
    push \register
.endr
    mov rbx, rsp
    // The x87, SSE, AVX and AVX-512 registers, after a header that must be clear.
    sub rsp, 2688
    and rsp, -64
    lea rdi, [rsp + 512]
    mov ecx, 8
    xor eax, eax
    rep stosq
    mov eax, 0xe7
    xor edx, edx
    xsave64 [rsp]
    mov r11, [rip + {cut} + 8]
    call refold_enter
    mov eax, 0xe7
    xor edx, edx
    xrstor64 [rsp]
    mov rsp, rbx
.irp register, rbx, r11, r10, r9, r8, rdi, rsi, rdx, rcx, rax
    pop \register
.endr
    popfq
    ret 128

refold_thread:
    .cfi_startproc
    push 0
    .cfi_adjust_cfa_offset 8
    mov rax, [rip + refold_stack@gottpoff]
    mov fs:[rax], rdi
    mov r11d, {start}
    // It gives the program's routine, and sets the first argument.
    call refold_enter
    call rax
    pop rcx
    .cfi_adjust_cfa_offset -8
    ret
    .cfi_endproc
