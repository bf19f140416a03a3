#pragma once

#include <string>

namespace whet {

// Whether `path` is on a kind of file system that only this machine can have mounted. A write-ahead
// log needs memory shared between all that use the file, and corrupts it otherwise, so an unknown
// kind is treated as a network file system.
bool IsOnLocalStorage(const std::string& path);

}  // namespace whet
