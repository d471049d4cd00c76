/* The part of the stand-in driver that --sanitize guard uses. cuda_driver.c includes it.
 *
 * Reserved addresses are the host's. A kernel stores the 32-bit value 1 through its first parameter if that points
 * to memory from here, and faults if it points to reserved addresses that are not mapped.
 */
#define PAGE_BYTES ((size_t)2 << 20)
#define MAX_REGIONS 4096

static struct Region { uint64_t base; size_t reserved, mapped; } regions[MAX_REGIONS];

static struct Region *region_of(uint64_t address) {
  for (struct Region *region = regions; region < regions + MAX_REGIONS; region++) {
    if (address ? address - region->base < region->reserved : !region->reserved) return region;
  }
  return NULL;
}

static int store(uint64_t address) {
  const struct Region *region = address < NULL_PAGE_BYTES ? NULL : region_of(address);
  if (!region) return address >= NULL_PAGE_BYTES;
  if (address + 4 > region->base + region->mapped) return 0;
  memcpy((void *)address, &(uint32_t){1}, 4);
  return 1;
}

CUresult cuMemAddressReserve(uint64_t *base, size_t bytes) {
  struct Region *region = region_of(0);
  if (!region) return CUDA_ERROR_OUT_OF_MEMORY;
  *base = (uintptr_t)mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  *region = (struct Region){*base, bytes, 0};
  return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(uint64_t base, size_t bytes) {
  *region_of(base) = (struct Region){0};
  return munmap((void *)base, bytes) ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

CUresult cuMemCreate(uint64_t *handle, size_t bytes) {
  *handle = 1;
  if (context_status() || bytes % PAGE_BYTES) return context_status() ? context_status() : CUDA_ERROR_INVALID_VALUE;
  return bytes > MEMORY_BYTES - standin_allocated_bytes ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

CUresult cuMemMap(uint64_t base, size_t bytes) {
  standin_allocated_bytes += region_of(base)->mapped = bytes;
  return mprotect((void *)base, bytes, PROT_READ | PROT_WRITE) ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

CUresult cuMemUnmap(uint64_t base, size_t bytes) {
  standin_allocated_bytes -= bytes;
  region_of(base)->mapped = 0;
  return CUDA_SUCCESS;
}

/* As on a GPU, other allocations follow this one, so a small overrun goes unpunished. */
CUresult cuMemAlloc_v2(uint64_t *base, size_t bytes) {
  if (context_status()) return context_status();
  const CUresult error = cuMemAddressReserve(base, bytes + NULL_PAGE_BYTES);
  return error ? error : cuMemMap(*base, bytes + NULL_PAGE_BYTES);
}

CUresult cuMemFree_v2(uint64_t base) {
  cuMemUnmap(base, region_of(base)->mapped);
  return cuMemAddressFree(base, region_of(base)->reserved);
}

CUresult cuMemsetD16Async(uint16_t *start, uint16_t value, size_t count) {
  while (!context_status() && count) start[--count] = value;
  return context_status();
}

CUresult cuMemGetAllocationGranularity(size_t *bytes) { return *bytes = PAGE_BYTES, CUDA_SUCCESS; }
CUresult cuDeviceTotalMem_v2(size_t *bytes, int device) { return *bytes = MEMORY_BYTES, device_status(device); }
CUresult cuDeviceCanAccessPeer(int *can) { return *can = 0, CUDA_SUCCESS; }
CUresult cuMemHostGetDevicePointer_v2(void **mapped, void *host) { return *mapped = host, context_status(); }
CUresult cuMemHostRegister_v2(void) { return context_status(); }
CUresult cuMemSetAccess(void) { return context_status(); }
CUresult cuMemRelease(void) { return CUDA_SUCCESS; }
CUresult cuThreadExchangeStreamCaptureMode(void) { return CUDA_SUCCESS; }

/* What the allocator's check.ptx does. */
static CUresult check_canaries(void **parameters) {
  uint8_t *start = *(uint8_t **)parameters[0], *marks = *(uint8_t **)parameters[4];
  const uint64_t size = *(uint64_t *)parameters[1];
  const uint32_t after = *(uint32_t *)parameters[2], pattern = *(uint32_t *)parameters[3];
  for (uint32_t thread = 0; thread < 256; thread++) {
    uint8_t *bytes[] = {start - 256 + thread, thread < after ? start + size + thread : NULL};
    for (int side = 0; side < 2 && bytes[side]; side++) {
      const uint8_t expected = pattern >> (uintptr_t)bytes[side] % 2 * 8;
      marks[side] |= *bytes[side] != expected;
      *bytes[side] = expected;
    }
    marks[2] |= size >= 4 && ((uint32_t *)start)[(size / 4 - 1) * thread / 255] == pattern;
  }
  marks[3] = 1;
  return CUDA_SUCCESS;
}
