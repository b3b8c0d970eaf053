/* An accelerator for Open MPI 5 whose memory the CPU cannot touch: an access to it is a segmentation fault.
 * The bytes live in the second half of the mapping, and only mem_copy finds them there. */
#include <opal_config.h>

/* The linter reads this file against Open MPI 4.1, which has no accelerators. */
#if OPAL_MAJOR_VERSION >= 5

#include <opal/constants.h>
#include <opal/mca/accelerator/accelerator.h>
#include <string.h>
#include <sys/mman.h>

static const size_t kMemorySize = 64 << 20;

static char* memory;
static size_t allocated;

static bool is_on_device(const void* address) {
    return (uintptr_t)address - (uintptr_t)memory < kMemorySize;
}

static void* reachable(const void* address) {
    return (char*)address + (is_on_device(address) ? kMemorySize : 0);
}

static int check_addr(const void* address, int* device, uint64_t* flags) {
    *device = 0;
    *flags = 0;
    return is_on_device(address);
}

static int mem_copy(int to_device, int from_device, void* to, const void* from, size_t size,
                    opal_accelerator_transfer_type_t type) {
    (void)to_device, (void)from_device, (void)type;
    memmove(reachable(to), reachable(from), size);
    return OPAL_SUCCESS;
}

static int mem_alloc(int device, void** address, size_t size) {
    (void)device;
    *address = memory + allocated;
    allocated += size;
    return allocated <= kMemorySize ? OPAL_SUCCESS : OPAL_ERR_OUT_OF_RESOURCE;
}

static opal_accelerator_base_module_t* init(void) {
    static opal_accelerator_base_module_t module = {
        .check_addr = check_addr, .mem_copy = mem_copy, .mem_move = mem_copy, .mem_alloc = mem_alloc};
    memory = mmap(NULL, 2 * kMemorySize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return memory != MAP_FAILED && mprotect(memory, kMemorySize, PROT_NONE) == 0 ? &module : NULL;
}

static void finalize(opal_accelerator_base_module_t* module) {
    (void)module;
    munmap(memory, 2 * kMemorySize);
}

opal_accelerator_base_component_t mca_accelerator_mock_component = {
    .base_version = {OPAL_ACCELERATOR_BASE_VERSION_1_0_0, .mca_component_name = "mock"},
    .accelerator_init = init,
    .accelerator_finalize = finalize,
};

#endif
