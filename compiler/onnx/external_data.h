// The files beside a model that hold its weights.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace whet::importer {

class ExternalData {
 public:
  explicit ExternalData(const std::filesystem::path& model);

  // The `bytes` bytes that a tensor's external_data `fields` name, mapped read-only for as long as
  // the pointer lives.
  //
  // With every link followed, the file must be under the model's folder, or else right beside the
  // file that the model itself links to. That is how a Hugging Face cache is laid out.
  absl::StatusOr<std::shared_ptr<std::byte>> Find(const std::map<std::string, std::string>& fields,
                                                  int64_t bytes);

  // The paths of the files that Find has mapped, as the model spells them.
  std::vector<std::string> Locations() const;

 private:
  struct Mapping {
    std::shared_ptr<std::byte> data;
    int64_t bytes = 0;
  };

  absl::StatusOr<std::filesystem::path> Resolve(const std::string& location) const;
  absl::StatusOr<Mapping> Map(const std::string& location) const;

  std::filesystem::path folder_;
  std::filesystem::path linked_folder_;
  std::map<std::string, absl::StatusOr<Mapping>> files_;
};

}  // namespace whet::importer
