#include "compiler/runtime/memory.h"

#include <stdint.h>
#include <sys/mman.h>

enum {
  kHugePage = 2 << 20,
  // Below this, a few TLB entries cover the memory anyway.
  kWorthHugePages = kHugePage / 4,
  // Addresses that are equal modulo this share a cache set, and a load seems to follow a store.
  kAliasingBytes = 4096,
  kStaggerBytes = 9 * 64,
};

static size_t PaddingToHugePage(uintptr_t offset) { return -offset % kHugePage; }

void WhetAdviseHugePages(const char* start, size_t bytes) {
  const size_t skipped = PaddingToHugePage((uintptr_t)start);
  if (bytes < skipped + kHugePage) return;
  madvise((void*)(start + skipped), (bytes - skipped) / kHugePage * kHugePage, MADV_HUGEPAGE);
}

// The pages move without being copied.
static bool Extend(struct WhetMapping* mapping, size_t bytes) {
  const size_t lead = mapping->data - mapping->pages;
  const size_t room = lead + bytes > mapping->page_bytes ? lead + bytes : mapping->page_bytes;
  char* pages = mremap(mapping->pages, mapping->page_bytes, room, MREMAP_MAYMOVE);
  if (pages == MAP_FAILED) return false;
  *mapping = (struct WhetMapping){pages + lead, bytes, pages, room};
  return true;
}

bool WhetMappingGrow(struct WhetMapping* mapping, size_t bytes, bool keep, size_t number) {
  if (keep && mapping->pages) return Extend(mapping, bytes);
  const bool huge = bytes >= kWorthHugePages;
  const size_t stagger = number * kStaggerBytes % kAliasingBytes;
  size_t room = stagger + bytes + 1;
  if (huge) room += PaddingToHugePage(room) + kHugePage;
  char* pages =
      mmap(NULL, room, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED) return false;
  // Advice for a part would split the mapping in two, and mremap takes only one.
  if (huge) madvise(pages, room, MADV_HUGEPAGE);
  WhetMappingRelease(mapping);
  const size_t lead = stagger + (huge ? PaddingToHugePage((uintptr_t)pages) : 0);
  *mapping = (struct WhetMapping){pages + lead, bytes, pages, room};
  return true;
}

void WhetMappingRelease(struct WhetMapping* mapping) {
  if (mapping->pages) munmap(mapping->pages, mapping->page_bytes);
  *mapping = (struct WhetMapping){0};
}
