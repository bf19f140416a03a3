#include "compiler/onnx/external_data.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <string_view>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/numbers.h"
#include "compiler/onnx/file.h"
#include "proto/status.h"

namespace whet::importer {
namespace {

namespace fs = std::filesystem;

bool IsUnder(const fs::path& folder, const fs::path& file) {
  return !folder.empty() && std::ranges::mismatch(folder, file).in1 == folder.end();
}

absl::StatusOr<int64_t> CountField(const std::map<std::string, std::string>& fields,
                                   const std::string& key, int64_t fallback) {
  const auto field = fields.find(key);
  if (field == fields.end()) return fallback;
  int64_t count = 0;
  if (absl::SimpleAtoi(field->second, &count) && count >= 0) return count;
  return BadInput("its external data has the ", key, " ", Quoted(field->second));
}

}  // namespace

ExternalData::ExternalData(const fs::path& model) {
  std::error_code ignored;  // On failure a path stays empty, and no file is under it.
  folder_ = fs::canonical(fs::absolute(model, ignored).parent_path(), ignored);
  linked_folder_ = fs::canonical(model, ignored).parent_path();
}

absl::StatusOr<std::shared_ptr<std::byte>> ExternalData::Find(
    const std::map<std::string, std::string>& fields, int64_t bytes) {
  const auto field = fields.find("location");
  if (field == fields.end()) return BadInput("its external data has no location");
  const std::string& location = field->second;
  WHET_ASSIGN_OR_RETURN(const int64_t offset, CountField(fields, "offset", 0));
  WHET_ASSIGN_OR_RETURN(const int64_t length, CountField(fields, "length", bytes));
  if (length != bytes) return BadInput("it has ", length, " bytes, but its shape needs ", bytes);

  auto file = files_.find(location);
  if (file == files_.end()) file = files_.emplace(location, Map(location)).first;
  const std::string context = Cat("external data ", Quoted(location));
  if (!file->second.ok()) return Annotate(file->second.status(), context);
  const Mapping& mapping = *file->second;
  if (offset > mapping.bytes - bytes) {
    return BadInput(context, " is truncated: it has ", mapping.bytes, " bytes, and the tensor is ",
                    bytes, " bytes at offset ", offset);
  }
  return std::shared_ptr<std::byte>(mapping.data, mapping.data.get() + offset);
}

std::vector<std::string> ExternalData::Locations() const {
  std::vector<std::string> locations;
  for (const auto& [location, mapping] : files_) {
    if (mapping.ok()) locations.push_back(location);
  }
  return locations;
}

absl::StatusOr<fs::path> ExternalData::Resolve(const std::string& location) const {
  const fs::path relative = fs::path(location).lexically_normal();
  if (relative.empty() || relative.is_absolute() || *relative.begin() == ".." ||
      location.find('\0') != std::string::npos) {
    return BadInput("the path is outside the model's folder");
  }
  std::error_code error;
  fs::path file = fs::canonical(folder_ / relative, error);
  if (error) return BadInput(error.message(), "; it belongs beside the model");
  if (!IsUnder(folder_, file) && file.parent_path() != linked_folder_) {
    return BadInput("it links to a file outside the model's folder; copy it there");
  }
  return file;
}

absl::StatusOr<ExternalData::Mapping> ExternalData::Map(const std::string& location) const {
  WHET_ASSIGN_OR_RETURN(const fs::path path, Resolve(location));
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW);
  if (descriptor < 0) return BadInput("cannot open it: ", std::strerror(errno));
  const absl::Cleanup closer = [descriptor] { close(descriptor); };
  struct stat info{};
  if (fstat(descriptor, &info) != 0 || !S_ISREG(info.st_mode)) {
    return BadInput("it is not a regular file");
  }
  const int64_t bytes = info.st_size;
  if (bytes == 0) return Mapping();
  void* start = mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (start == MAP_FAILED) return BadInput("cannot map it: ", std::strerror(errno));
  Mapping mapping{
      {static_cast<std::byte*>(start), [bytes](std::byte* data) { munmap(data, bytes); }}, bytes};
  if (std::string_view(static_cast<const char*>(start), bytes).starts_with(kLfsPointerPrefix)) {
    return BadInput("it is a Git LFS pointer; fetch it with `git lfs pull`");
  }
  return mapping;
}

}  // namespace whet::importer
