// Gives bytes to the importer the way the product does: as a file with a path.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <iterator>
#include <string_view>

#include "absl/cleanup/cleanup.h"
#include "compiler/onnx/file.h"
#include "compiler/onnx/import.h"
#include "proto/status.h"

namespace whet {

// No external data can be read: every entry beside the file is a link that leaves its folder.
inline absl::StatusOr<importer::File> ReadInMemory(std::string_view bytes) {
  const int descriptor = memfd_create("model.onnx", MFD_CLOEXEC);
  WHET_CHECK(descriptor >= 0, "cannot make a file in memory");
  const absl::Cleanup closer = [descriptor] { close(descriptor); };
  const ssize_t written = write(descriptor, bytes.data(), bytes.size());
  WHET_CHECK(written == std::ssize(bytes), "cannot write a file in memory");
  return importer::ReadFile(Cat("/proc/self/fd/", descriptor));
}

inline absl::StatusOr<Model> ImportInMemory(std::string_view bytes, const ModelOptions& options) {
  WHET_ASSIGN_OR_RETURN(const importer::File file, ReadInMemory(bytes));
  return ImportOnnxFile(file, options);
}

}  // namespace whet
