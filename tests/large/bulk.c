/* A fatbin of BYTES bytes, laid out and registered as nvcc does it: kernel.cubin, then zeros.
   Nothing in it is global, so one link may name it many times. */
#define TEXT(x) #x
#define VALUE(x) TEXT(x)

__asm__(".section .nv_fatbin, \"a\"\n"
        ".balign 8\n"
        "bulk: .long 0xba55ed50; .short 1, 16; .quad " VALUE(BYTES) " - 16\n"
        ".short 2, 0x101; .long 64; .quad " VALUE(BYTES) " - 80\n"
        ".long 0, 0; .short 8, 1; .long 90, 0, 0; .quad 0x11, 0, 0\n"
        ".incbin \"kernel.cubin\"\n"
        ".org bulk + " VALUE(BYTES) "\n"
        ".text");

extern const char bulk[] __attribute__((visibility("hidden")));
void **__cudaRegisterFatBinary(void *record);
void __cudaRegisterFatBinaryEnd(void **handle);

static struct {
    int magic, version;
    const void *fatbin, *unused;
} record __attribute__((section(".nvFatBinSegment"))) = {0x466243b1, 1, bulk, 0};

__attribute__((constructor)) static void enrol(void) {
    __cudaRegisterFatBinaryEnd(__cudaRegisterFatBinary(&record));
}
