// An ONNX model as a host hands it over: a path, or files that exist only in memory.
#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>
#include <variant>
#include <vector>

namespace whet::session {

// The file's content is its parts, one after another. They need to stay valid only during the call
// that is given them.
struct MemoryFile {
  std::string name;  // Without a folder. A model refers to its external data by this name.
  std::vector<std::span<const std::byte>> parts;
};

struct MemoryModel {
  MemoryFile model;
  std::vector<MemoryFile> data;
  std::filesystem::path data_folder;  // If not empty, where any other external data lies.
};

using Source = std::variant<std::filesystem::path, MemoryModel>;

}  // namespace whet::session
