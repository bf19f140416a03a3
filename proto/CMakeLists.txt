add_library(whet_status INTERFACE)
target_link_libraries(whet_status INTERFACE
  absl::status absl::statusor absl::strings absl::str_format absl::time absl::flat_hash_map
  absl::flat_hash_set absl::inlined_vector absl::cleanup absl::synchronization)
