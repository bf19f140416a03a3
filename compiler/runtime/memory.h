// The memory of a run: an arena of fixed size, and segments that grow.
#pragma once

#include <stdbool.h>  // NOLINT(modernize-deprecated-headers)
#include <stddef.h>   // NOLINT(modernize-deprecated-headers)

#ifdef __cplusplus
extern "C" {
#endif

// Pages of which only those that are touched become resident. All zeros is an empty one.
struct WhetMapping {
  char* data;  // Aligned to 64 bytes.
  size_t bytes;
  char* pages;
  size_t page_bytes;
};

// Makes room for `bytes`. With `keep`, what is there moves along, and otherwise it is lost.
// Mappings of different `number` start in different cache sets. If memory is short, returns false
// and changes nothing.
bool WhetMappingGrow(struct WhetMapping* mapping, size_t bytes, bool keep, size_t number);
void WhetMappingRelease(struct WhetMapping* mapping);

// Asks for huge pages for those that lie wholly in the range. The system is free to refuse.
void WhetAdviseHugePages(const char* start, size_t bytes);

#ifdef __cplusplus
}
#endif
