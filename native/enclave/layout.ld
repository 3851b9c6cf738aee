/* What is outside the compartment shares no page with what is inside. */
ENTRY(start)
VERSION { { local: *; }; }
SECTIONS {
    .open_text 4096 : { KEEP(*(.open_text)) }
    .library ALIGN(4096) : { KEEP(*(.library)) }
    .text ALIGN(4096) : { *(.text .text.*) }
    .rodata : { *(.rodata .rodata.*) }
    .dynsym : { *(.dynsym) }
    .dynstr : { *(.dynstr) }
    .gnu.hash : { *(.gnu.hash .hash) }
    .rela.dyn : { *(.rela.*) }
    .dynamic ALIGN(4096) : { *(.dynamic) }
    .data : { *(.data .data.* .got .got.*) }
    .open_data ALIGN(4096) : { KEEP(*(.bss.open)) }
    .bss ALIGN(4096) : { KEEP(*(.bss.saved_state)) *(.bss .bss.* COMMON) }
    /DISCARD/ : { *(.eh_frame .eh_frame_hdr .note.* .interp .sframe) }
}
